import torch

from rushlight.runtime.kernels.tests.cases.draws import case
from rushlight.runtime.kernels.tests.eager import Closeness

SUMMED = Closeness.SUMMED
WIDE = ["float32", "float64", "int64", "int32", "complex64"]


def factors(draw, *batch):
    rows, inner, columns = (draw.one_of(draw.int(0, 7), 37) for _ in range(3))
    dtype = draw.dtype(WIDE)
    return tuple(draw.tensor([*batch, *sides], dtype, finite=True) for sides in [(rows, inner), (inner, columns)])


case("mm.out", SUMMED)(factors)
case("bmm.out", SUMMED)(lambda draw: factors(draw, draw.int(0, 3)))


@case("addmm.out", SUMMED)
def addmm(draw):
    a, b = factors(draw)
    added = draw.tensor(draw.broadcastable([len(a), b.shape[1]]), a.dtype)
    return added, a, b, {"beta": draw.one_of(1, 0, -2), "alpha": draw.one_of(1, 3)}


@case("convolution.out", SUMMED)
def convolution(draw):
    axes, groups, transposed, dtype = draw.int(1, 3), draw.int(1, 3), draw.flag(), draw.dtype(["float32", "float64"])
    inputs, outputs = draw.ints(2, 1, 3)
    x = draw.tensor([draw.int(1, 2), groups * inputs, *draw.ints(axes, 5, 7)], dtype, finite=True)
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    weight = draw.tensor([*channels, *draw.ints(axes, 1, 3)], dtype, finite=True)
    bias = draw.maybe(draw.tensor([groups * outputs], dtype, finite=True).contiguous())
    stride, padding, dilation = draw.ints(axes, 1, 2), draw.ints(axes, 0, 2), draw.ints(axes, 1, 2)
    output_padding = [draw.int(0, step - 1) * transposed for step in stride]
    return x, weight, bias, stride, padding, dilation, transposed, output_padding, groups


@case("convolution_backward.out", SUMMED)
def convolution_gradients(draw):
    x, weight, bias, *geometry = convolution(draw)
    result = torch.convolution(x, weight, bias, *geometry)
    return draw.tensor(result.shape, x.dtype, finite=True), x, weight, [result.shape[1]], *geometry, [True] * 3
