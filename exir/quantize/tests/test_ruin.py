"""A quantization that would leave nothing of an output, and what could hide its error."""

import pytest
import torch
from torch import nn

import rushlight

every_way = pytest.mark.parametrize(
    ("mode", "backend"),
    [(mode, backend) for mode in ("int8", "int8-static", "int4") for backend in ("native", "xnnpack")],
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def export(model, x, mode, **options):
    calibration = [(x,)] if mode == "int8-static" else None
    return rushlight.export(model, x, quantize=mode, calibration=calibration, **options)


class Then(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.layers, self.function = nn.Sequential(*layers), function

    def forward(self, x):
        return self.function(self.layers(x))


def rescaled():
    """One input feature is in other units, so its weight is far larger than the rest. In the example it is 0."""
    layer = nn.Linear(64, 64, bias=False)
    layer.weight.data[:, 0] = 1000
    return layer, torch.randn(8, 64) * (torch.arange(64) > 0)


def masked(y):
    return y.masked_fill(torch.arange(64) == 0, -1e4)


@every_way
def test_a_layer_that_would_be_ruined_stays_in_float(mode, backend):
    layer, x = rescaled()
    model = Then(masked, layer, nn.Linear(64, 64))
    program = export(model, x, mode, backend=backend)
    assert (program.quantization.left_in_float, list(program.quantization.losses)) == (["layers.0"], ["layers.1"])
    got, expected = torch.from_numpy(rushlight.load(program.buffer)(x))[:, 1:], model(x)[:, 1:]
    assert (got - expected).norm() < (0.15 if mode == "int4" else 0.03) * expected.norm()


@pytest.mark.parametrize(
    ("mode", "backend", "weight", "expected"),
    [
        ("int4", "native", 1.2, "int8"),
        ("int4", "native", 100, "int16"),
        ("int8", "native", 100, "int16"),
        ("int8-static", "native", 200, "int16"),
        ("int16", "native", 1e5, "float"),
        ("int4", "xnnpack", 1.2, "int8"),
        ("int4", "xnnpack", 100, "float"),
    ],
)
def test_it_gets_the_fewest_bits_that_save_it(mode, backend, weight, expected):
    layer, x = rescaled()
    layer.weight.data[:, 0] = weight
    program = export(nn.Sequential(layer, nn.Linear(64, 64)), x, mode, backend=backend)
    report = program.quantization
    assert report.formats == {"0": expected, "1": mode.removesuffix("-static")}
    assert list(report.reasons) == ["0"]
    assert f"in {mode} it would lose" in report.reasons["0"]
    assert report.losses.get("0", 0) < 0.05


def test_so_it_does_if_the_output_is_a_label():
    layer, x = rescaled()
    model = Then(lambda y: y.argmax(1), layer)
    assert rushlight.load(export(model, x, "int8").buffer)(x).tolist() == model(x).tolist()


@pytest.mark.parametrize(
    "mask",
    [masked, lambda y: y - 1e4 * (torch.arange(64) < 60), lambda y: y.masked_fill(torch.arange(64) > 3, -3e38)],
    ids=["one", "added to most", "the least float"],
)
def test_a_mask_hides_no_error_from_the_report(mask):
    model, x = Then(mask, nn.Linear(64, 64)), torch.randn(8, 64)
    program = export(model, x, "int4")
    got, expected = torch.from_numpy(rushlight.load(program.buffer)(x)), model(x).detach()
    legal = expected > -100
    error = (got - expected)[legal].abs().max() / expected[legal].abs().max()
    assert program.quantization.error == pytest.approx(float(error), rel=0.02)
    assert program.quantization.losses["layers.0"] > 0.03


@pytest.mark.parametrize(("scale", "filler"), [(3, -100), (300, -1e4)])
def test_nor_does_a_filler_that_is_near_the_other_elements(scale, filler):
    layer, x = nn.Linear(64, 64), torch.randn(8, 64) * 2

    def error(filler):
        model = Then(lambda y: (y * scale).masked_fill(torch.arange(64) >= 16, filler), layer)
        return export(model, x, "int4", verify=False).quantization.error

    assert error(filler) == pytest.approx(error(0))


@pytest.mark.parametrize("function", [torch.tanh, nn.functional.relu6, lambda y: y.clamp(0, 255)])
def test_an_output_that_saturates_is_not_taken_for_masked(function):
    model, x = Then(lambda y: function(y * 300), nn.Linear(64, 64)), torch.randn(8, 64)
    program = export(model, x, "int16", verify=False)
    got, expected = torch.from_numpy(rushlight.load(program.buffer)(x)), model(x).detach()
    assert program.quantization.error == pytest.approx(float((got - expected).abs().max() / expected.max()), rel=0.1)


@pytest.mark.parametrize("example", [torch.zeros, torch.randn])
def test_ruin_of_the_calibration_data_is_seen(example):
    model, real = nn.Sequential(nn.Linear(32, 32, bias=False)), torch.randn(8, 32)
    model[0].weight.data[:, 0] *= 1e-6
    real[:, 0] = 1e4
    samples = ((real,) for _ in range(9))
    program = rushlight.export(model, example(8, 32), quantize="int8-static", calibration=samples)
    assert program.quantization.formats == {"0": "int8"}
    assert (torch.from_numpy(rushlight.load(program.buffer)(real)) - model(real)).norm() < 0.05 * model(real).norm()


def test_the_report_covers_the_calibration_data():
    model, x = nn.Linear(64, 64, bias=False), torch.randn(8, 64)
    program = rushlight.export(model, torch.zeros(8, 64), quantize="int8-static", calibration=[(x,)])
    got, expected = torch.from_numpy(rushlight.load(program.buffer)(x)), model(x).detach()
    assert program.quantization.error == pytest.approx(float((got - expected).abs().max() / expected.abs().max()), 0.02)


@pytest.mark.parametrize(
    ("layer", "example"),
    [
        (lambda: nn.Linear(64, 64, bias=False), torch.zeros(8, 64)),
        (lambda: nn.Embedding(32, 64, padding_idx=0), torch.zeros(2, 8, dtype=torch.int64)),
    ],
    ids=["floats", "ids"],
)
def test_an_example_of_zeros_hides_no_error(layer, example):
    assert 0.001 < export(layer(), example, "int8").quantization.error < 0.02


def test_losses_that_add_up_to_ruin_are_cut_back():
    layers = [nn.Linear(64, 64, bias=False) for _ in range(56)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight)
    model, x = (
        Then(lambda y: y, *(item for layer in layers for item in (layer, nn.Softshrink(0.01)))),
        torch.randn(8, 64),
    )
    program = export(model, x, "int4", verify=False)
    assert list(program.quantization.formats.values()).count("int8") in (7, 14, 28)
    assert not program.quantization.left_in_float
    assert (torch.from_numpy(rushlight.load(program.buffer)(x)) - model(x)).norm() < 0.5 * model(x).norm()


class Centred(nn.Linear):
    """Its result is nearly all an offset, which it takes off again. So a small loss becomes a large one."""

    def __init__(self):
        super().__init__(64, 64, bias=False)
        self.offset = nn.Buffer(self.weight.detach().sum(1) * 1000)

    def forward(self, x):
        return torch.sin(super().forward(x + 1000).double() - self.offset).float()


@pytest.mark.parametrize(
    ("last", "what"),
    [
        (lambda y: y, "output 0"),
        (masked, "output 0"),
        (lambda y: y.argmax(1), "the input of the last layer"),
        (lambda y: y.mean(), "the input of the last layer"),
    ],
    ids=["numbers", "masked", "labels", "one number"],
)
def test_an_output_that_is_ruined_by_no_single_layer_is_refused(last, what):
    model, x = Then(last, Centred(), nn.Linear(64, 64)), torch.randn(8, 64)
    with pytest.raises(rushlight.ExportError, match=rf'"int4" ruins {what} of forward.*layers\.0.*keep_float'):
        export(model, x, "int4", verify=False)
    export(model, x, "int4", keep_float=["layers.0"], verify=False)


def test_a_number_that_is_near_zero_by_chance_is_no_ruin():
    x = torch.randn(1, 64)
    layers = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64))
    exact = layers(x).sum().item()
    rounded = rushlight.load(export(Then(torch.sum, *layers), x, "int4").buffer)(x).item()
    model = Then(lambda y: y.sum() - exact + (rounded - exact), *layers)
    report = export(model, x, "int4").quantization
    assert (report.error, report.left_in_float) == (pytest.approx(1, rel=0.01), [])


class CentredImages(nn.Conv2d):
    """As `Centred`. The offset leaves the input one level of a byte."""

    def __init__(self):
        super().__init__(16, 16, 1, bias=False)
        self.offset = nn.Buffer(self.weight.detach().sum(1) * 1000)

    def forward(self, x):
        return torch.sin(super().forward(x + 1000).double() - self.offset).float()


def test_the_input_of_a_last_convolution_of_bytes_speaks_for_one_number():
    x = torch.randn(2, 16, 8, 8)
    model = Then(torch.mean, CentredImages(), nn.Conv2d(16, 16, 1))
    with pytest.raises(rushlight.ExportError, match="ruins the input of the last layer"):
        export(model, x, "int8-static", verify=False)
    assert export(model, x, "int8-static", keep_float=["layers.0"]).quantization.formats["layers.1"] == "int8-static"
