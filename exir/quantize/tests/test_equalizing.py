"""Outlier channels, which would leave the others of their group no levels."""

import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.quantize import equalizing, pipeline
from rushlight.exir.tests.matching import kernels_of

LOUD = torch.ones(256).index_fill(0, torch.tensor([5, 200]), 100)
# About twice what such models lose if they have no outliers.
LIMITS = {"int16": 4e-4, "int8": 0.025, "int4": 0.16}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def loud(module):
    for tensor in module.parameters():
        tensor.data *= LOUD.view(-1, *[1] * (tensor.ndim - 1))
    return module


def reader(layer=None):
    """Its weights make up for the loud channels, so that the others matter too."""
    layer = layer or nn.Linear(256, 256)
    layer.weight.data /= LOUD.view(-1, *[1] * (layer.weight.ndim - 2))
    return layer


def error(program, model, x, method="forward"):
    with torch.no_grad():
        expected = getattr(model, method)(x)
    return (torch.from_numpy(rushlight.load(program.buffer).run(method, [x])[0]) - expected).norm() / expected.norm()


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(256, 256), loud(nn.Linear(256, 256)), reader()

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class Fork(nn.Module):
    def __init__(self, is_residual=False):
        super().__init__()
        self.norm, self.left, self.right, self.is_residual = loud(nn.LayerNorm(256)), reader(), reader(), is_residual

    def forward(self, x):
        x = self.norm(x)
        return self.left(x) - self.right(x) + (x / LOUD if self.is_residual else 0)

    def half_of_it(self, x):
        return self.left(self.norm(x))

    def again(self, x):
        return self.forward(x)


class Tokens(nn.Module):
    def forward(self, x):
        return x.flatten(2).mT[:, 1:]


def images(*between):
    return nn.Sequential(loud(nn.Conv2d(8, 256, 1)), *between, reader(nn.Conv2d(256, 64, 1)))


NEIGHBOURS = {
    "layer norm": (lambda: nn.Sequential(loud(nn.LayerNorm(256)), reader()), (2, 16, 256)),
    "rms norm": (lambda: nn.Sequential(loud(nn.RMSNorm(256)), reader()), (32, 256)),
    "linear": (lambda: nn.Sequential(loud(nn.Linear(256, 256)), nn.ReLU(), reader()), (32, 256)),
    "one row": (lambda: nn.Sequential(loud(nn.Linear(256, 256)), nn.ReLU(), reader()), (1, 256)),
    "gate": (Gated, (32, 256)),
    "two readers": (Fork, (32, 256)),
    "convolution": (lambda: images(nn.LeakyReLU(), nn.MaxPool2d(2)), (1, 8, 12, 12)),
    "patches": (lambda: nn.Sequential(loud(nn.Conv2d(8, 256, 1)), Tokens(), reader()), (2, 8, 4, 4)),
}


@pytest.mark.parametrize("case", NEIGHBOURS)
def test_a_neighbour_takes_the_scales_for_nothing(case, monkeypatch):
    make, shape = NEIGHBOURS[case]
    model = make()
    program = rushlight.export(model, torch.randn(shape), quantize="int8")
    assert program.quantization.equalized
    assert not program.quantization.reasons
    assert error(program, model, torch.randn(shape)) < LIMITS["int8"]
    monkeypatch.setattr(pipeline, "equalize", lambda jobs, mode: None)
    plain = rushlight.export(model, torch.randn(shape), quantize="int8", verify=False)
    assert not plain.quantization.equalized
    assert len(kernels_of(program)) == len(kernels_of(plain))


@pytest.mark.parametrize(
    ("mode", "backend"), [("int16", "native"), ("int4", "native"), ("int8", "xnnpack"), ("int4", "xnnpack")]
)
@pytest.mark.parametrize("case", ["layer norm", "rms norm", "linear"])
def test_in_every_mode_that_rounds_on_the_fly(case, mode, backend):
    make, shape = NEIGHBOURS[case]
    model = make()
    program = rushlight.export(model, torch.randn(shape), quantize=mode, backend=backend)
    assert not program.quantization.reasons
    assert error(program, model, torch.randn(shape)) < LIMITS[mode]


@pytest.mark.parametrize(
    ("make", "scale"),
    [
        (reader, LOUD),
        (lambda: nn.Sequential(loud(nn.Linear(256, 256)), nn.GELU(), reader()), 1),
        (lambda: nn.Sequential(loud(nn.Linear(256, 256)), nn.Hardtanh(-50, 50), reader()), 1),
        (lambda: Fork(is_residual=True), 1),
    ],
    ids=["an input", "GELU", "a clamp", "a residual"],
)
def test_with_no_such_neighbour_one_multiply_does(make, scale):
    model = make()
    program = rushlight.export(model, torch.randn(32, 256) * scale, quantize="int8")
    assert error(program, model, torch.randn(32, 256) * scale) < LIMITS["int8"]
    assert len(kernels_of(program)) == len(kernels_of(rushlight.export(model, torch.randn(32, 256)))) + 1


def test_large_weights_for_a_quiet_channel_are_turned_down():
    model = nn.Linear(256, 256)
    model.weight.data *= LOUD
    program = rushlight.export(model, torch.randn(32, 256) / LOUD, quantize="int8")
    assert error(program, model, torch.randn(32, 256) / LOUD) < LIMITS["int8"]


@pytest.mark.parametrize("rows", [1, 2, 64])
@pytest.mark.parametrize("mode", LIMITS)
def test_chance_is_not_taken_for_an_outlier(mode, rows):
    model = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    assert not rushlight.export(model, torch.randn(rows, 256), quantize=mode, verify=False).quantization.equalized


def test_calibration_shows_what_a_blank_example_hides():
    model, samples = reader(), [(torch.randn(8, 256) * LOUD,) for _ in range(3)]
    program = rushlight.export(model, torch.zeros(8, 256), quantize="int8", calibration=samples)
    assert error(program, model, torch.randn(8, 256) * LOUD) < LIMITS["int8"]


@pytest.mark.parametrize("other", ["again", "half_of_it"])
def test_methods_still_share_their_weights(other):
    model, x = Fork(), torch.randn(32, 256)
    program = rushlight.export(model, {"forward": (x,), other: (x + torch.randn(256),)}, quantize="int8")
    assert len(program.buffer) < 2.5 * 256 * 256
    assert program.quantization.equalized == ["left", "right"]
    assert max(error(program, model, x, method) for method in ("forward", other)) < LIMITS["int8"]


def test_a_module_in_keep_float_is_left_alone():
    model = Fork()
    program = rushlight.export(model, torch.randn(32, 256), quantize="int8", keep_float=["left"])
    assert program.quantization.equalized == ["right"]
    assert error(program, model, torch.randn(32, 256)) < LIMITS["int8"]


def test_a_change_to_the_float_results_is_noticed(monkeypatch):
    monkeypatch.setattr(equalizing.Multiply, "insert", lambda self: None)
    with pytest.raises(rushlight.ExportError, match="changed the float results"):
        rushlight.export(reader(), torch.randn(32, 256) * LOUD, quantize="int8")


def test_static_ranges_stay_true_while_the_layers_after_them_are_equalized():
    model = nn.Sequential(loud(nn.Conv2d(8, 256, 1)), Tokens(), reader())
    samples = [(torch.randn(2, 8, 8, 8),) for _ in range(16)]
    program = rushlight.export(model, samples[0], quantize="int8-static", calibration=samples)
    assert (program.quantization.formats, program.quantization.equalized) == ({"0": "int8-static", "2": "int8"}, ["2"])
    assert error(program, model, torch.randn(2, 8, 8, 8)) < LIMITS["int8"]
