"""Tensors where Python has numbers: as the ends of a slice, in a list, or as what is asserted."""

import copy

import pytest
import torch
from torch import nn

import rushlight
from rushlight import RunError
from rushlight.exir.tests.matching import BACKENDS, Layers, kernels_of, matches_eager


def at(*offsets, shape=(8, 2)):
    return [(torch.randn(shape), torch.tensor(offset)) for offset in offsets]


def refuses(program, *runs, match=None):
    module = rushlight.load(program.buffer)
    for inputs in runs:
        with pytest.raises(RunError, match=match):
            module(*inputs)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("rows", [3, 8])
def test_a_window_of_a_table(backend, rows):
    model = Layers(lambda m, x, offset: x + m.table[offset : offset + rows], table=nn.Buffer(torch.randn(8, 2)))
    runs = at(0, 8 - rows, (8 - rows) // 2, shape=(rows, 2))
    refuses(matches_eager(model, runs[0], *runs, backend=backend), *at(6, 9, -2, shape=(rows, 2)))


def test_a_window_as_long_as_a_dynamic_input():
    def model(m, x, offset):
        return m.head(x + m.table[:, offset : offset + x.size(1)])

    model = Layers(model, table=nn.Parameter(torch.randn(1, 12, 2)), head=nn.Linear(2, 3))
    runs = [*at(2, 9, shape=(1, 3, 2)), *at(11, shape=(1, 1, 2)), *at(0, shape=(1, 6, 2))]
    refuses(matches_eager(model, runs[0], *runs, max_sizes={1: 6}), *at(10, shape=(1, 3, 2)))


def test_slices_are_cut_short_as_in_eager():
    def model(x, i):
        mixed = x[None, i : i + 3, [1, 0]], x.T[..., i[None] :: 2], x[i - 1 : i + 1, x[0] > -9]
        return x[i : i + 3], x[:i], x[i:].sum(0), x[-i:], *mixed

    runs = at(2, 0, 6, 8, 20, -2, -5, -20)
    matches_eager(model, runs[0], *runs)


def test_narrow_and_select():
    runs = at(2, 0, 5, -4)
    program = matches_eager(lambda x, i: (x.narrow(0, i, 3), x.narrow(0, i.item(), 2), x[i]), runs[0], *runs)
    refuses(program, *at(6, 8, -9))


@pytest.mark.parametrize("backend", BACKENDS)
def test_writes_to_a_cache(backend):
    def model(m, x, position):
        m.cache[:, position : position + 2] = x
        m.cache[0, position : position + 2, 1] += 1
        m.cache[1, position] = 7
        m.cache.narrow(1, position, 2).mul_(2)
        return m.cache[:, : position + 2].sum(1)

    runs = at(0, 2, 6, 1, shape=(2, 2, 3))
    program = matches_eager(Layers(model, cache=nn.Buffer(torch.zeros(2, 8, 3))), runs[0], *runs, backend=backend)
    refuses(program, *at(7, 8, shape=(2, 2, 3)))


def test_a_span_is_blanked():
    def model(x, i):
        x = x.clone()
        x[i : i + 3] = 0
        x[: i - 1, 0] = x[0, 1]
        return x

    runs = at(2, 0, 7, 11, -2)
    matches_eager(model, runs[0], *runs)


def test_a_tensor_made_of_tensors():
    runs = at(2, 5)
    matches_eager(lambda x, i: (torch.tensor([x.max(), i, 1]), torch.as_tensor([[i, i + 1]])), runs[0], *runs)


@pytest.mark.parametrize(
    "check",
    [
        lambda x: torch._check_tensor_all(x >= 0, lambda: "no negative levels"),
        lambda x: torch._assert((x >= 0).all(), "no negative levels"),
        lambda x: torch._assert_async((x >= 0).all(), "no negative levels"),
    ],
    ids=["_check_tensor_all", "_assert", "_assert_async"],
)
def test_a_check_is_made_in_each_run(check):
    def model(x):
        check(x)
        return x.sqrt()

    program = matches_eager(model, (torch.rand(4),))
    refuses(program, [torch.tensor([1.0, -1, 0, 2])], match="no negative levels")


def test_a_value_that_is_checked_to_be_one_number():
    def model(x, i):
        torch._check(i.item() == 2)
        return x[: i.item()]

    refuses(matches_eager(model, *at(2)), *at(3))


def test_data_of_tensors():
    def model(m, x):
        m.peak.data = torch.maximum(m.peak, x.data.abs().max())
        m.mean.data.mul_(0.5).add_(x.data.mean(0))
        rounded = copy.deepcopy(x)[1:]
        rounded.data = torch.cat([rounded.data.round(), x])
        return m.codes(torch.cdist(rounded / m.peak, m.codes.weight.data).argmin(1)) + m.mean

    model = Layers(model, peak=nn.Buffer(torch.tensor(1.0)), mean=nn.Buffer(torch.zeros(3)), codes=nn.Embedding(5, 3))
    runs = [(gain * torch.rand(4, 3),) for gain in (1, 9, 1)]
    matches_eager(model, runs[0], *runs)


def test_padding_that_is_worked_out_from_a_size_with_tensors():
    def model(m, x):
        frames = torch.ceil((x.shape[-1] - m.kernel) / m.stride + 1).long()
        missing = (frames - 1) * m.stride + m.kernel - x.shape[-1]
        if missing > 2:
            x = x * 2
        return m.conv(nn.functional.pad(x, (0, missing)))

    numbers = {"kernel": nn.Buffer(torch.tensor(7)), "stride": nn.Buffer(torch.tensor(5))}
    runs = [(torch.randn(1, length),) for length in (20, 7, 8, 12, 40)]
    shapes = (({1: torch.export.Dim("length", min=7, max=40)},),)
    program = matches_eager(Layers(model, conv=nn.Conv1d(1, 2, 7, 5), **numbers), runs[0], *runs, dynamic_shapes=shapes)
    assert "aten::_local_scalar_dense" not in kernels_of(program)


def test_a_count_that_cancels_out():
    def model(x, flags):
        count = (flags > 0).sum()
        joined = torch.cat([x.new_zeros(2, 3, count), x], -1)
        rest = joined.narrow(-1, count, joined.size(-1) - count)
        assert isinstance(rest.size(-1), int)  # Or else it is a symbol, and each use of it a question.
        return joined, rest

    runs = [(torch.randn(2, 3, 5), torch.tensor(flags)) for flags in ([1, 0, 1], [0, 0, 0], [1, 1, 1])]
    matches_eager(model, runs[0], *runs)


def test_a_range_of_steps_over_a_dynamic_size():
    def model(x):
        whole = [x[start : start + len(x)].sum() for start in range(0, len(x), len(x))]
        return torch.stack([*whole, *(x[start : start + 200].sum() for start in range(0, len(x), 200))])

    runs = [(torch.randn(length),) for length in (150, 1, 200, 201, 400)]
    matches_eager(model, runs[0], *runs, max_sizes={0: 400})
