"""uint16, uint32 and uint64, for which eager PyTorch has few operators."""

import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.tests.matching import Function, matches_eager

each_dtype = pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)


def samples(dtype):
    top = torch.iinfo(dtype).max
    return torch.tensor([[0, 950, top // 2 + 1], [top // 3 * 2, top, 7]], dtype=dtype)


def everything(x):
    casts = [x.to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.int32, torch.uint8, torch.uint16, bool)]
    moves = x.T, x[:, 1:], torch.cat([x, x]), x[torch.tensor([0, 0])], torch.where(x == 7, x, torch.zeros_like(x))
    arithmetic = x.float() / 1000, x / 3, x * 0.5, x * x, x & 255, x != x[:1], x.sum(1), x.sqrt()
    return *casts, *moves, *arithmetic, (x.double() * 0.75).to(x.dtype)


@each_dtype
def test_inputs_and_outputs(dtype):
    x = samples(dtype)
    matches_eager(everything, (x,), (x,), (x[1:],), (torch.cat([x, x], 1)[:, ::2],), max_sizes={0: 4})


@each_dtype
@pytest.mark.parametrize("shape", [(2, 3), ()], ids=str)
def test_an_example_of_zeros(dtype, shape):
    matches_eager(lambda x: x.float() + 1, (torch.zeros(shape, dtype=dtype),))


@each_dtype
def test_constants_and_state(dtype):
    class Remembers(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.last = nn.Buffer(samples(dtype)), nn.Buffer(samples(dtype)[0].clone())

        def forward(self, row):
            before = self.last.clone()
            self.last.copy_(self.table[row][0])
            return before

    matches_eager(Remembers(), (torch.tensor([1]),), *[(torch.tensor([row]),) for row in (1, 0, 1)])


def test_numbers_are_given_the_dtype_if_it_holds_them():
    module = rushlight.load(rushlight.export(Function(torch.clone), torch.ones(2, dtype=torch.uint16)).buffer)
    assert module([65535, 0]).tolist() == [65535, 0]
    with pytest.raises(rushlight.RunError, match="outside the range of uint16"):
        module([-1, 0])


def test_uint64_is_not_ordered_as_if_it_had_a_sign():
    with pytest.raises(rushlight.ExportError, match="does not take uint64"):
        rushlight.export(Function(torch.sort), samples(torch.uint64))
