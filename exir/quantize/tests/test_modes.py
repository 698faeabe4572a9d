"""Each mode from export to result. Export itself holds the file to the quantized arithmetic."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.quantize import operators
from rushlight.exir.quantize.formats import FORMAT_OF_MODE
from rushlight.exir.tests.matching import Function, assert_matches, kernels_of
from rushlight.schema import container

# Of the largest output. A level of 8 bits is 1/127 of a range and one of 4 bits 1/8, and errors mostly cancel.
SHARES = {"int16": 1e-3, "int8": 0.03, "int8-static": 0.05, "int4": 0.25}
every_mode = pytest.mark.parametrize("mode", FORMAT_OF_MODE)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def export(model, inputs, mode, **options):
    calibration = [inputs] if mode == "int8-static" else None
    return rushlight.export(model.eval(), inputs, quantize=mode, **{"calibration": calibration, **options})


def check(model, inputs, mode, **options):
    program = export(model, inputs, mode, **options)
    with torch.no_grad():
        assert_matches(rushlight.load(program.buffer)(*inputs), model(*inputs), SHARES[mode])
    assert 0 < program.quantization.error < SHARES[mode]
    return program


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 48, 5, 2, 2, bias=False), nn.BatchNorm2d(48), nn.ReLU())
        self.wide = nn.Conv2d(48, 48, 3, padding=1)
        self.depthwise = nn.Conv2d(48, 48, (3, 5), padding=(1, 2), groups=48)
        self.pointwise = nn.Conv2d(48, 72, 1)
        self.grouped = nn.Conv2d(72, 82, 3, stride=2, padding=2, dilation=2, groups=2)
        self.line = nn.Conv1d(82, 43, 3)
        self.stem[1].running_var.uniform_(0.2, 3)

    def forward(self, x):
        x = self.stem(x)
        x = self.pointwise(self.depthwise(torch.relu(self.wide(x) + x)))
        return self.line(self.grouped(nn.functional.silu(x)).flatten(2))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(1001, 96)
        self.hidden = nn.Linear(96, 96)
        self.head = nn.Linear(96, 1001, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.hidden(self.table(tokens)).tanh())

    def embed(self, tokens):
        return self.table(tokens)


@every_mode
def test_convolutions(mode):
    kernels = kernels_of(check(Images(), (torch.randn(2, 3, 20, 22),), mode))
    kind = "byte" if mode == "int8-static" else "quantized"
    assert kernels.count(f"rushlight::{kind}_conv2d") == 5
    assert kernels.count(f"rushlight::{kind}_depthwise_conv2d") == 1


@every_mode
def test_a_transformer_of_any_length(mode):
    layer = nn.TransformerEncoderLayer(64, 4, 150, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 64), layer, nn.Linear(64, 3))
    kernels = kernels_of(check(model, (torch.randint(50, (2, 9)),), mode, max_sizes={0: 4, 1: 40}))
    assert kernels.count("rushlight::quantized_linear") == 5
    assert "rushlight::quantized_embedding" in kernels


@pytest.mark.parametrize(("mode", "factor"), [("int16", 1.9), ("int8", 3.7), ("int8-static", 3.7), ("int4", 6.4)])
def test_files_shrink(mode, factor):
    model, inputs = nn.Sequential(nn.Embedding(1000, 384), nn.Linear(384, 768)), (torch.arange(8),)
    assert len(export(model, inputs, mode).buffer) * factor < sum(p.nbytes for p in model.parameters())


@every_mode
def test_a_tied_table_is_stored_once_for_all_methods(mode):
    model, inputs = Tied(), dict.fromkeys(["forward", "embed"], (torch.arange(990, 1001),))
    calibration = {name: [sample] for name, sample in inputs.items()} if mode == "int8-static" else None
    program = export(model, inputs, mode, calibration=calibration)
    assert len(program.buffer) < 1.5 * model.table.weight.numel() * (2 if mode == "int16" else 1)
    module = rushlight.load(program.buffer)
    with torch.no_grad():
        for name, sample in inputs.items():
            assert_matches(module.run(name, sample), getattr(model, name)(*sample), SHARES[mode])
    with pytest.raises(rushlight.RunError, match="index 1001 is outside a table of 1001 rows"):
        module.run("embed", [torch.arange(991, 1002)])


@every_mode
def test_rows_that_are_not_finite_stay_so_and_spare_the_others(mode):
    model, x = nn.Sequential(nn.Linear(200, 40), nn.ReLU()), torch.randn(5, 200)
    module = rushlight.load(export(model, (x,), mode).buffer)
    clean = module(x)
    x[0, 199], x[2, 0], x[4, 130] = math.nan, math.inf, -math.inf
    spoilt = module(x)
    assert np.isnan(spoilt[::2]).all()
    assert np.array_equal(spoilt[1::2], clean[1::2])


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("backend", ["native", "xnnpack"])
@pytest.mark.parametrize("mode", ["int8", "int8-static", "int4"])
def test_no_layer_turns_nan_or_infinity_into_a_number(mode, backend, value):
    model, x = Images(), torch.randn(2, 3, 12, 12)
    module = rushlight.load(export(model, (x,), mode, backend=backend, verify=False).buffer)
    clean = module(x)
    x[0, 1, 5, 5] = value
    spoilt = module(x)
    assert not np.isfinite(spoilt[~model(x).isfinite().numpy()]).any()
    assert np.array_equal(spoilt[1], clean[1])


@pytest.mark.parametrize("mode", FORMAT_OF_MODE)
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(24, 8), (3, 24)),
        (lambda: nn.Conv2d(8, 8, 1), (1, 8, 5, 5)),
        (lambda: nn.Conv2d(16, 16, 3, padding=1, groups=16), (1, 16, 9, 9)),
        (lambda: nn.Conv2d(48, 48, 3, padding=1), (1, 48, 14, 14)),
    ],
    ids=["narrow", "narrow convolution", "depthwise", "3x3"],
)
def test_nor_does_a_layer_that_is_expanded_at_load(make, shape, mode):
    model, x = make(), torch.randn(shape)
    # Weights that round to 0 must still pass a NaN on.
    model.weight.data[:, 0] *= 1e-9
    module = rushlight.load(export(model, (x,), mode, verify=False).buffer)
    for value in math.nan, math.inf, -math.inf:
        for index in 0, x.numel() // 2 + 3, -1:
            spoilt = x.clone()
            spoilt.view(-1)[index] = value
            reached = model(spoilt.where(spoilt.isfinite(), math.nan)).isnan().numpy()
            assert reached.any()
            assert not np.isfinite(module(spoilt)[reached]).any()


def test_a_linear_layer_takes_what_calibration_never_saw():
    model, x = nn.Linear(64, 48), torch.rand(50, 64)
    with torch.no_grad():
        assert_matches(
            rushlight.load(export(model, (x,), "int8-static").buffer)(-100 * x), model(-100 * x), SHARES["int8"]
        )


def test_layers_in_a_branch_that_calibration_never_takes():
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Conv2d(40, 40, 1), nn.Conv2d(40, 40, 1)

        def forward(self, x):
            return torch.cond(x.sum() > 0, self.left, self.right, (x,))

    model, x = Branches(), torch.rand(4, 40, 3, 3)
    module = rushlight.load(check(model, (x,), "int8-static").buffer)
    with torch.no_grad():
        assert_matches(module(-x), model(-x), SHARES["int8"])


def test_state_goes_on_from_run_to_run():
    class Accumulator(nn.Linear):
        def __init__(self):
            super().__init__(48, 48)
            self.total = nn.Buffer(torch.zeros(48))

        def forward(self, x):
            return self.total.add_(super().forward(x + self.total)) * 1

    model, x = Accumulator(), torch.randn(48)
    module = rushlight.load(export(model, (x,), "int8").buffer)
    with torch.no_grad():
        for _ in range(3):
            assert_matches(module(x), model(x), SHARES["int8"])


def test_verification_notices_a_kernel_that_is_not_the_reference(monkeypatch):
    monkeypatch.setattr(operators, "round_groups", lambda x, bits, group: (x, torch.ones(1)))
    monkeypatch.setattr(operators.bounds, "round_rows", lambda x, group: (x, torch.ones(1)))
    with pytest.raises(rushlight.ExportError, match="first operator that diverges is rushlight::quantized_linear"):
        export(nn.Linear(64, 64), (torch.randn(4, 64),), "int8")


def test_verification_still_notices_a_graph_that_is_not_the_model():
    layer = nn.Linear(64, 64).requires_grad_(False)
    model = Function(lambda x: layer(x) * (1.001 if torch.compiler.is_exporting() else 1))
    with pytest.raises(rushlight.ExportError, match="the traced graph is not the model"):
        export(model, (torch.randn(4, 64),), "int8")


def inverted_residual(channels):
    wide = 6 * channels
    layers = (
        nn.Conv2d(channels, wide, 1),
        nn.Conv2d(wide, wide, 3, padding=1, groups=wide),
        nn.Conv2d(wide, channels, 1),
    )
    return nn.Sequential(*layers)


@pytest.mark.parametrize("mode", ["int16", "int8", "int8-static", "auto"])
def test_a_narrow_block_on_large_images_stays_one_float_kernel_unless_it_gets_bytes(mode):
    model = nn.Sequential(inverted_residual(24), nn.Conv2d(24, 48, 1), inverted_residual(48))
    program = export(model, (torch.randn(1, 24, 32, 32),), mode)
    narrow = [] if mode == "int8-static" else ["0.0", "0.1", "0.2"]
    assert program.quantization.left_in_float == narrow
    assert kernels_of(program).count("rushlight::separable_conv2d") == bool(narrow)
    assert not any("no input reaches" in reason for reason in program.quantization.reasons.values())


@pytest.mark.parametrize(("stride", "arithmetic"), [(4, "adaptive"), (2, "float")])
def test_patches_of_few_channels_are_rounded_if_they_do_not_overlap(stride, arithmetic):
    program = check(nn.Conv2d(3, 96, 4, stride), (torch.randn(2, 3, 24, 24),), "int8")
    assert arithmetic in literals_of(program)


@pytest.mark.parametrize(
    ("x", "group"),
    [
        (lambda: torch.rand(40, 600) - 0.5, 256),
        (lambda: torch.randn(40, 600) ** 5, 64),
        (lambda: torch.rand(4, 600) - 0.5, 64),
    ],
    ids=["alike", "with outliers", "few rows"],
)
def test_more_terms_share_a_scale_where_that_loses_little(x, group):
    assert {64, 128, 256} & literals_of(check(nn.Linear(600, 48), (x(),), "int8")) == {group}


def literals_of(program):
    values = [value.val for value in container.read_program(program.buffer).program.execution_plan[0].values]
    return {getattr(value, "int_val", None) or getattr(value, "string_val", None) for value in values}
