"""Mixtures of experts. Each error is on inputs that the export never saw."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.integrations import moe  # noqa: F401

import rushlight
from rushlight.exir.tests.matching import kernels_of

WIDTH, FEATURES, EXPERTS = 96, 70, 4


class Experts(nn.Module):
    def __init__(self, transposed):
        super().__init__()
        weight = torch.randn(EXPERTS, FEATURES, WIDTH)
        self.transposed, self.weight = transposed, nn.Parameter(weight.mT.contiguous() if transposed else weight)

    def forward(self, x, chosen):
        order = chosen.argsort()
        ends = F.one_hot(chosen, EXPERTS).sum(0).cumsum(0)
        sums = torch.ops.transformers.grouped_mm_fallback(
            x[order], self.weight if self.transposed else self.weight.mT, ends
        )
        return sums[order.argsort()]


class Mixture(nn.Module):
    def __init__(self, transposed=False):
        super().__init__()
        self.router, self.experts = nn.Linear(WIDTH, EXPERTS), Experts(transposed)

    def forward(self, x):
        return self.experts(x, self.router(x).softmax(-1).argmax(-1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def export(model, example, mode, **options):
    return rushlight.export(model, example, quantize=mode, max_sizes={0: 512}, **options)


def error(program, model, x):
    with torch.no_grad():
        expected = model(x).float()
    ours = torch.from_numpy(rushlight.load(program.buffer)(x).astype("f"))
    return float((ours - expected).norm() / expected.norm())


@pytest.mark.parametrize(("mode", "bits", "most"), [("int16", 16, 2e-4), ("int8", 8, 0.02), ("int4", 4, 0.12)])
@pytest.mark.parametrize("transposed", [False, True])
def test_each_mode(mode, bits, most, transposed):
    model, x = Mixture(transposed), torch.randn(300, WIDTH)
    program = export(model, torch.randn(9, WIDTH), mode)
    report = program.quantization
    assert "rushlight::quantized_grouped_linear" in kernels_of(program)
    assert report.formats == {"router": "float", "experts": mode}
    assert "chooses experts" in report.reasons["router"]
    assert bits / 32 < report.quantized_bytes / report.float_bytes < bits / 32 + 0.03
    assert max(report.losses["experts"], error(program, model, x), error(program, model, x[:2])) < most

    x[7, 5] = torch.nan
    alone, shared = (rushlight.load(program.buffer, threads=threads)(x) for threads in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_array_equal(np.isnan(alone), (np.arange(300) == 7)[:, None].repeat(FEATURES, 1))


@pytest.mark.parametrize(("budget", "mode"), [(1e-7, "float"), (1e-3, "int16"), (0.04, "int8")])
def test_auto(budget, mode):
    model = Mixture()
    program = export(model, torch.randn(64, WIDTH), "auto", max_error=budget)
    assert program.quantization.formats == {"router": "float", "experts": mode}
    assert error(program, model, torch.randn(64, WIDTH)) < max(budget, 1e-6)


def test_experts_have_no_fixed_ranges():
    model, x = Mixture(), torch.randn(9, WIDTH)
    program = export(model, x, "int8-static", calibration=[(x,)])
    assert program.quantization.formats["experts"] == "int8"
    assert error(program, model, 100 * torch.randn(64, WIDTH)) < 0.02


def test_an_expert_that_is_not_finite_keeps_its_layer_in_float():
    model = Mixture()
    model.experts.weight.data[2, 3, 4] = torch.inf
    assert export(model, torch.randn(9, WIDTH), "int8").quantization.reasons["experts"] == "its weight is not finite"


@pytest.mark.parametrize("name", ["experts", "experts.weight"])
def test_keep_float(name):
    program = export(Mixture(), torch.randn(9, WIDTH), "int8", keep_float=[name])
    assert "rushlight::grouped_linear" in kernels_of(program)
    assert program.quantization.left_in_float == ["router", "experts"]


def test_outlier_channels_move_into_every_expert():
    model, loudness = Mixture(), torch.ones(WIDTH).index_fill(0, torch.tensor([5, 70]), 256)
    model.experts.weight.data /= loudness
    program = export(model, torch.randn(64, WIDTH) * loudness, "int8")
    assert program.quantization.equalized == ["experts"]
    assert error(program, model, torch.randn(64, WIDTH) * loudness) < 0.03


def test_an_expert_is_rounded_to_suit_its_own_rows():
    """Each gets rows from a few directions of its own, but for the last, which calibration never reaches."""
    model, directions = Mixture(), torch.randn(EXPERTS, 8, WIDTH)
    model.router.weight.data, model.router.bias.data = torch.eye(EXPERTS, WIDTH), torch.zeros(EXPERTS)

    def rows_of(*experts):
        chosen = torch.tensor(experts).repeat(128)
        x = (torch.randn(len(chosen), 1, 8) @ directions[chosen])[:, 0] + 0.3 * torch.randn(len(chosen), WIDTH)
        x[:, :EXPERTS] = F.one_hot(chosen, EXPERTS)
        return x

    example = rows_of(0, 1, 2)
    plain, suited = (
        export(model, example, "int4", calibration=given) for given in (None, [(rows_of(0, 1, 2),) for _ in range(4)])
    )
    gains = [error(suited, model, x) / error(plain, model, x) for x in map(rows_of, range(EXPERTS))]
    assert max(gains[:-1]) < 0.6
    assert gains[-1] < 1.3
