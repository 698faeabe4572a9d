"""Rounding to 4 bits with an eye to the inputs. Each error is on inputs that the export never saw."""

import math

import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.quantize import gptq, refining
from rushlight.exir.quantize.formats import round_groups
from rushlight.exir.quantize.rounding import scaled


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def correlated(*shape, seed=0):
    """The last axis has a few strong directions, which the seed chooses."""
    mixing = torch.randn(8, shape[-1], generator=torch.Generator().manual_seed(seed))
    return torch.randn(*shape[:-1], 8) @ mixing + 0.3 * torch.randn(shape)


def gain(weight, seen, fresh):
    """The error over that of plain rounding."""
    plain, weighting = round_groups(weight, 4, 32), gptq.weigh(seen)
    ours = plain if weighting is None else gptq.round_weighted(weight, weighting, 32)
    errors = [float((fresh @ (scaled(*rounded, 32) - weight).T).norm()) for rounded in (ours, plain)]
    return errors[0] / errors[1]


def error(program, model, x, method="forward"):
    with torch.no_grad():
        return float((torch.from_numpy(rushlight.load(program.buffer).run(method, [x])[0]) - model(x)).norm())


def export(model, example, calibration=None, **options):
    return rushlight.export(model, example, quantize="int4", calibration=calibration, **options)


@pytest.mark.parametrize("depth", [20, 64, 150])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_columns_make_up_for_each_other(depth, scale):
    assert gain(torch.randn(48, depth), correlated(1000, depth) * scale, correlated(1000, depth)) < 0.85


def test_loud_channels_get_the_better_levels():
    loudness = torch.ones(128).index_fill(0, torch.arange(5, 128, 32), 30)
    assert gain(torch.randn(48, 128), torch.randn(1000, 128) * loudness, torch.randn(1000, 128) * loudness) < 0.6


KINDS = {
    "independent": torch.randn,
    "correlated": correlated,
    "positive": lambda *shape: torch.randn(shape).relu(),
    "sparse": lambda *shape: (torch.randn(shape) - 2).relu(),
    "heavy tails": lambda *shape: torch.randn(shape) ** 5,
}


@pytest.mark.parametrize("rows", [1, 16, 128, 200, 600])
@pytest.mark.parametrize("kind", KINDS)
def test_few_rows_do_no_harm(kind, rows):
    assert gain(torch.randn(64, 384), KINDS[kind](rows, 384), KINDS[kind](2000, 384)) <= 1


@pytest.mark.parametrize(
    "rows",
    [torch.zeros(500, 64), torch.ones(500, 64), torch.eye(64).repeat(20, 1), torch.full((500, 64), math.nan)],
    ids=["zeros", "ones", "repeated", "nan"],
)
def test_rows_that_say_little_are_declined(rows):
    assert gptq.weigh(rows) is None


def test_dead_channels_and_rows_that_are_not_finite():
    seen, weight = correlated(1000, 96), torch.randn(48, 96)
    seen[:, 32:64], seen[3, 0], seen[999, 1], weight[0], weight[1, :32] = 0, math.nan, math.inf, 0, 0
    assert gain(weight, seen, correlated(1000, 96) * (seen[0] != 0)) < 0.85
    whole, scales = gptq.round_weighted(weight, gptq.weigh(seen), 32)
    assert (scaled(whole, scales, 32) - weight)[:, 32:64].abs().max() < weight.abs().max() / 4


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.taken, self.other = nn.Linear(64, 48), nn.Linear(64, 48)

    def forward(self, x):
        return torch.cond(x.abs().sum() > 0, self.taken, self.other, (x,))


class Parallel(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(64, 48) for _ in range(3))

    def forward(self, x):
        return torch.cat([self.first(x), self.second(x), self.third(x.flip(-1))], -1)


def images():
    return correlated(1, 9, 9, 64).permute(0, 3, 1, 2).contiguous()


@pytest.mark.parametrize(
    ("make", "sample"),
    [
        (lambda: nn.Sequential(nn.Linear(70, 96), nn.Linear(96, 50)), lambda: correlated(2, 30, 70)),
        (Parallel, lambda: correlated(60, 64)),
        (Branches, lambda: correlated(60, 64)),
        (lambda: nn.Conv2d(64, 48, (3, 2), padding=1), images),
        (lambda: nn.Conv2d(64, 82, 2, dilation=2, groups=2), images),
        (lambda: nn.Conv1d(64, 48, 3), lambda: images().flatten(2)),
    ],
    ids=["linear", "one input", "branch", "convolution", "groups", "line"],
)
def test_calibration_lowers_the_error(make, sample, monkeypatch):
    # Small limits, so that layers are taken in slabs and parts.
    monkeypatch.setattr(refining, "_DEEPEST", 200)
    monkeypatch.setattr(refining, "_WEIGHTS_AT_ONCE", 4000)
    model, example, fresh = make(), sample(), sample()
    calibrated = export(model, example, [(sample(),) for _ in range(24)])
    assert error(calibrated, model, fresh) < 0.7 * error(export(model, example), model, fresh)


class Residual(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return x + self.layer(x)


@pytest.mark.parametrize(
    ("make", "sample"),
    [(lambda: nn.Linear(64, 64), lambda: correlated(1, 70, 64)), (lambda: nn.Conv2d(64, 64, 3, padding=1), images)],
    ids=["linear", "convolution"],
)
def test_layers_make_up_for_those_before_them(make, sample, monkeypatch):
    model, fresh = nn.Sequential(*(Residual(make()) for _ in range(6))), sample()
    calibration = [(sample(),) for _ in range(32)]
    corrected = export(model, sample(), calibration)
    monkeypatch.setattr(refining, "_drift", lambda *given: None)
    assert error(corrected, model, fresh) < 0.85 * error(export(model, sample(), calibration), model, fresh)


def test_a_drift_that_the_inputs_do_not_explain_is_not_corrected():
    rows, change = correlated(2000, 64), torch.randn(48, 64)
    weighting, fresh = gptq.weigh(rows), correlated(100, 64)
    assert (
        torch.dist(fresh @ gptq.correction(weighting, rows @ change.T).T, fresh @ change.T)
        < 0.2 * (fresh @ change.T).norm()
    )
    assert (fresh @ gptq.correction(weighting, torch.randn(2000, 48)).T).std() < 0.03
    assert not gptq.correction(weighting, torch.full((2000, 48), math.nan)).any()


def test_no_layer_makes_up_for_one_that_is_spared():
    model = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 64))

    def sample():
        return correlated(100, 32).repeat(1, 2)

    # The two halves all but cancel, so their rounding swamps the result.
    model[0].weight.data[:, 32:] = 0.03 * model[0].weight.data[:, 32:] - 1.01 * model[0].weight.data[:, :32]
    program, fresh = export(model, sample(), [(sample(),) for _ in range(16)]), sample()
    assert program.quantization.formats["0"] != "int4" == program.quantization.formats["1"]
    assert error(program, model, fresh) < 0.1 * float(model[0](fresh).detach().norm())


def test_a_large_example_serves_as_calibration_and_a_small_one_changes_nothing():
    model, fresh = nn.Linear(64, 48), correlated(100, 64)
    blank, small, large = (
        error(export(model, example, max_sizes={0: 5000}), model, fresh)
        for example in (torch.zeros(3000, 64), correlated(1000, 64), correlated(3000, 64))
    )
    assert small == blank
    assert large < 0.7 * blank


def test_a_shared_weight_suits_every_method_and_is_stored_once():
    model, seeds = nn.Linear(256, 256), {"first": 1, "second": 2}
    examples = {name: correlated(50, 256, seed=seed) for name, seed in seeds.items()}
    calibration = {name: [(correlated(1000, 256, seed=seed),)] for name, seed in seeds.items()}
    plain, calibrated = (export(dict.fromkeys(seeds, model), examples, given) for given in (None, calibration))
    assert len(calibrated.buffer) == len(plain.buffer) < model.weight.nbytes / 5
    for name, x in examples.items():
        assert error(calibrated, model, x, name) < 0.7 * error(plain, model, x, name)


def test_no_drift_is_held_for_a_layer_as_wide_as_a_vocabulary(monkeypatch):
    widths, correction = [], gptq.correction
    monkeypatch.setattr(gptq, "correction", lambda *given: widths.append(given[1].shape[1]) or correction(*given))
    monkeypatch.setattr(refining, "_INPUT_BYTES", 2**20)
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 2000))
    batches = [torch.randn(128, 64).cumsum(1) for _ in range(8)]
    rushlight.export(model, batches[0], quantize="int4", calibration=batches)
    assert set(widths) == {64}
