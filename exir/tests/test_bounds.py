"""Sizes that depend on data, and made-up integers for a model that assumes things of them."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import rushlight
from rushlight import ExportError, RunError
from rushlight.exir.capture.integers import others_in_order
from rushlight.exir.tests.matching import BACKENDS, Layers, matches_eager, plan_of


def largest_output(program):
    plan = plan_of(program)
    return list(plan.values[plan.outputs[0]].val.sizes)


@pytest.mark.parametrize(
    ("size", "bound"),
    [
        (lambda x, i: i.clamp(0, 4).sum(), 24),
        (lambda x, i: i.clamp(min=1).clamp(max=5).max() * 2 + 1, 11),
        (lambda x, i: 10 - i.clamp(2, 7).min(), 8),
        (lambda x, i: (i % 5).cumsum(0)[-1], 30),
        (lambda x, i: torch.minimum(i.abs(), torch.arange(6))[-1], 6),
        (lambda x, i: i.to(torch.uint8).long()[0], 255),
        (lambda x, i: torch.tensor([3, 9, 4])[i % 3].max(), 9),
        (lambda x, i: x.argmax() + x.topk(2).indices[1] + x.min(0).indices, 15),
        (lambda x, i: (x > 0).sum(), 6),
        (lambda x, i: torch.where(x > 0, 7, 2).sum() // 2, 21),
        (lambda x, i: (x.sigmoid() * 10).ceil().long().max(), 11),
        (lambda x, i: (x.tanh() ** 2 / 0.3).exp().round().int()[0], 29),
        (lambda x, i: F.relu6(x).mean().long(), 6),
        (lambda x, i: torch.bucketize(x, torch.tensor([-1.0, 0, 1])).max(), 3),
        (lambda x, i: torch.cond(x[0] > 0, lambda: i.clamp(0, 3)[0].clone(), lambda: i.clamp(0, 8)[1].clone()), 8),
    ],
)
def test_what_a_size_is_computed_of_bounds_it(size, bound):
    runs = [(torch.randn(6), torch.randint(9, (6,)))]
    runs += [(torch.full((6,), value * 1.0), torch.full((6,), value)) for value in (99, -99)]
    with warnings.catch_warnings(action="error", category=UserWarning):
        program = matches_eager(lambda x, i: torch.arange(size(x, i)), runs[0], *runs)
    assert largest_output(program) == [bound]


def test_a_float_that_is_read():
    runs = [(torch.tensor(value),) for value in (0.3, 50.0, -50.0)]
    program = matches_eager(lambda x: torch.ones(int(x.sigmoid().item() * 20)), runs[0], *runs)
    assert largest_output(program) == [20]


@pytest.mark.parametrize("backend", BACKENDS)
def test_frames_from_clamped_durations(backend):
    def speak(m, x, durations):
        return m.smooth(x.repeat_interleave(durations.clamp(1, 4), dim=0).T[None])

    runs = [(torch.randn(len(own), 2), torch.tensor(own)) for own in ([2, 1, 3], [9, 4, 4, 4, 7], [0])]
    model = Layers(speak, smooth=nn.Conv1d(2, 2, 3, padding=1))
    assert largest_output(matches_eager(model, runs[0], *runs, max_sizes={0: 5}, backend=backend)) == [1, 2, 20]


def by_mask(durations):
    return torch.arange(durations.sum()) * 2


def by_repeats(durations):
    return torch.arange(durations.shape[0]).repeat_interleave(durations)


@pytest.mark.parametrize("expand", [by_mask, by_repeats])
def test_a_size_that_is_predicted_gets_a_default(expand):
    def model(x):
        return expand(x.exp().ceil().long())

    example, loud = torch.full((4,), 2.0), torch.full((40,), 4.3)
    with pytest.warns(UserWarning, match=r"predicts in .*test_bounds.py:\d+: return torch.arange.*\n.*up to 2560"):
        program = matches_eager(model, (example,), (torch.randn(40),), (loud[:9],), max_sizes={0: 40})
    with pytest.raises(RunError, match=r"past its bound of 2560.*from_data"):
        rushlight.load(program.buffer)(loud)
    with warnings.catch_warnings(action="error", category=UserWarning):
        matches_eager(model, (example,), (loud,), max_sizes={0: 40, "from_data": 3000})


@pytest.mark.parametrize("expand", [by_mask, by_repeats, lambda n: by_mask((n / 2).ceil().long())])
def test_the_value_of_an_integer_input_needs_a_bound(expand):
    example = (torch.tensor([2, 3]),)
    with pytest.raises(ExportError, match=r"test_bounds.py.*\n.*torch._check.*from_data"):
        matches_eager(expand, example)
    program = matches_eager(expand, example, (torch.tensor([4, 6]),), max_sizes={"from_data": 10})
    with pytest.raises(RunError, match="past its bound of 10"):
        rushlight.load(program.buffer)(torch.tensor([20, 6]))


@pytest.mark.parametrize("offsets", [[0], [0, 2, 2], [0, 0, 0], [0, 1, 4, 7]], ids=str)
def test_bags_of_any_number_and_size(offsets):
    bags = nn.ModuleList(nn.EmbeddingBag(9, 3, mode=mode, padding_idx=0) for mode in ("sum", "mean", "max"))
    runs = [([1, 2, 0, 4, 8, 5, 3, 3], offsets), ([3, 3, 5], [0, 0, 1, 3]), ([7], [0, 1]), ([0, 7], [0])]
    runs = [tuple(map(torch.tensor, run)) for run in runs]
    model = Layers(lambda m, ids, starts: [bag(ids, starts) for bag in m.bags], bags=bags)
    shapes = (({0: Dim("ids", min=1, max=12)}, {0: Dim("bags", min=1, max=6)}),)
    module = rushlight.load(matches_eager(model, runs[0], *runs, dynamic_shapes=shapes).buffer)
    for wrong in [1, 2], [0, 2, 1], [0, 4]:
        with pytest.raises(RunError):
            module(torch.tensor([1, 2, 3]), torch.tensor(wrong))


def pooled(x, ends):
    assert ends[-1] == x.shape[0]
    return torch.segment_reduce(x, "sum", offsets=ends)


@pytest.mark.parametrize(
    ("model", "integers"),
    [
        (pooled, [[0, 2, 3, 6], [0, 1], [0, 4, 4, 5, 9]]),
        (lambda x, sizes: torch.segment_reduce(x, "sum", lengths=sizes), [[2, 1, 3], [1], [4, 0, 1, 4]]),
        (lambda x, lengths: x + F.one_hot(lengths - 1, x.shape[0]).sum(0), [[6, 2, 4], [1], [3, 9, 1, 1]]),
        (lambda x, edges: x[edges[0]] - x[edges[1]], [[[0, 5], [4, 2]], [[0], [0]], [[8, 1, 1], [0, 3, 7]]]),
        (lambda x, keys: torch.searchsorted(keys, (x * 9).long()), [[-7, -1, 3, 40, 50], [2], [0, 1, 2, 3]]),
    ],
    ids=["offsets", "sizes", "lengths", "positions", "sorted"],
)
def test_integers_that_refer_to_a_dynamic_axis(model, integers):
    runs = [(torch.randn(size), torch.tensor(own)) for size, own in zip((6, 1, 9), integers, strict=True)]
    matches_eager(model, runs[0], *runs, max_sizes={"inputs[0]": {0: 9}, "inputs[1]": {-1: 7}})


@pytest.mark.parametrize(
    "row", [[0, 3, 3, 50], [0, 5, 6, 50, 51], [90, 40, 30, -2], [0, 1, 2], [1, 2**63 - 1]], ids=str
)
def test_made_up_rows_keep_their_order_and_ends(row):
    example = torch.tensor(row)
    other = others_in_order(example, torch.Generator().manual_seed(0))
    assert other[[0, -1]].tolist() == [row[0], row[-1]]
    assert (other.diff() * (1 if row[-1] > row[0] else -1) >= example.diff().all()).all()
