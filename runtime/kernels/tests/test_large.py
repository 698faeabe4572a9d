"""The paths that only tensors with long rows take: vector loops, groups of signals, and several threads."""

import numpy as np
import pytest
import torch

from rushlight import RunError
from rushlight.runtime import ops
from rushlight.runtime.kernels.tests.eager import Closeness, assert_close, assert_matches_eager

EXACT, ROUNDED, SUMMED = Closeness
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check(name, *args, closeness=EXACT, **kwargs):
    assert_matches_eager(f"aten::{name}", args, kwargs, closeness)


def any_bits(dtype, *sizes):
    return torch.randint(256, (*sizes[:-1], sizes[-1] * dtype.itemsize), dtype=torch.uint8).view(dtype)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_around_in_their_own_width(dtype):
    a, b = any_bits(dtype, 2, 5003)
    for name in "add.out", "sub.out", "mul.out", "maximum.out", "lt.Tensor_out", "bitwise_xor.Tensor_out":
        check(name, a, b)
    for name in "abs.out", "neg.out", "bitwise_not.out", "logical_not.out":
        check(name, a)
    for name in "bitwise_left_shift.Tensor_out", "bitwise_right_shift.Tensor_out":
        check(name, a, torch.randint(-3, 70, a.shape).to(dtype))
    check("add.out", a, b, alpha=3)


@pytest.mark.parametrize("threads", [1, 3])
def test_one_long_row_beside_numbers(threads):
    octets, x = any_bits(torch.uint8, 200_003), torch.randn(200_003)
    results = {
        octets & 15: ("bitwise_and.Scalar_out", octets, 15),
        x > 0.5: ("gt.Scalar_out", x, 0.5),
        x.where(octets > 9, x[7]): ("where.self_out", octets > 9, x, x[7]),
        x * octets: ("mul.out", x, octets),
    }
    for expected, (name, *args) in results.items():
        np.testing.assert_array_equal(ops.call(f"aten::{name}", *args, threads=threads), expected)
    with pytest.raises(RunError, match="division by zero"):
        ops.call("aten::remainder.Tensor_out", octets.long(), torch.arange(-150_000, 50_003), threads=threads)


@pytest.mark.parametrize("channels", [3, 4, 15])
def test_averages_of_channels_that_lie_apart(channels):
    x = torch.randn(2, channels, 11, 9, 13)
    check("_adaptive_avg_pool3d.out", x, [2, 3, 4], closeness=SUMMED)
    layouts = x, x.contiguous(memory_format=torch.channels_last_3d)
    np.testing.assert_array_equal(*(ops.call("aten::_adaptive_avg_pool3d.out", own, [2, 3, 4]) for own in layouts))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_complex_arithmetic(dtype):
    a, b = torch.randn(2, 1003, dtype=dtype)
    for name in "add.out", "mul.out", "div.out":
        check(name, a, b, closeness=ROUNDED)
    huge = torch.finfo(dtype).max ** 0.75
    check("div.out", a * huge, b * huge, closeness=ROUNDED)
    check("div.out", a[:1], b[:1] * 0)


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_functions_of_float64(name):
    special = torch.tensor([0, -0.0, 1, torch.inf, -torch.inf, torch.nan, 5e-324, -745, 709.7], dtype=torch.float64)
    ordinary = torch.randn(3000, dtype=torch.float64)
    x = torch.cat([special, any_bits(torch.float64, 3000), ordinary, ordinary * 300, 1 + ordinary / 1e6])
    expected = getattr(torch, name)(x).numpy()
    np.testing.assert_allclose(ops.call(f"aten::{name}.out", x), expected, rtol=5 * 2.0**-52, atol=5e-324)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("width", [16, 67, 4099])
def test_reductions(dtype, width):
    x = 1 + torch.randn(70, width, dtype=dtype) / 100 if dtype.is_floating_point else any_bits(dtype, 70, width)
    if dtype.is_floating_point:
        x[1, -1], x[2, 3], x[3, 0] = torch.nan, torch.inf, torch.nan
    check("sum.IntList_out", x, [1], closeness=SUMMED)
    check("prod.int_out", x, 1, closeness=SUMMED)
    for name in "amax.out", "amin.out":
        check(name, x, [1])
    for name in "argmax.out", "min.dim_min":
        check(name, x, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("signals", [2, 19])
@pytest.mark.parametrize("n", [1, 74, 105, 400, 1024])
def test_fourier_transforms(dtype, signals, n):
    x = torch.randn(signals, n, dtype=dtype)
    waves = torch.complex(x, x.flip(1))
    for turned, dims in (lambda x: x, [1]), (lambda x: x.T.contiguous(), [0]), (lambda x: x, [0, 1]):
        check("_fft_r2c.out", turned(x), dims, 0, True, closeness=SUMMED)
        check("_fft_c2c.out", turned(waves), dims, 1, False, closeness=SUMMED)
        check("_fft_c2r.out", torch.fft.rfftn(turned(x), dim=dims), dims, 2, n, closeness=SUMMED)


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_and_scatter(axis):
    x, y = torch.randn(2, 300, 301)
    index = torch.randint(300, x.shape)
    check("gather.out", x, axis, index)
    check("index.Tensor_out", x, [None] * axis + [index[0]])
    check("index.Tensor_out", x, [None] * axis + [index[0] - 150])
    for threads in 1, 3:
        added = ops.call("aten::scatter_add.out", x, axis, index, y, threads=threads)
        np.testing.assert_array_equal(added, x.scatter_add(axis, index, y))
    index[200, 7], index[290, 5] = 301, -1
    for name, last in ("gather.out", False), ("scatter.src_out", y):
        with pytest.raises(RunError, match="index 301 is outside"):
            ops.call(f"aten::{name}", x, axis, index, last, threads=3)


@pytest.mark.parametrize("name", ["cummax.out", "cummin.out"])
def test_running_extremes(name):
    x = torch.randint(100, (4, 1001)).float()
    x[1, 500], x[1, 700], x[2, 0] = torch.nan, torch.nan, torch.nan
    check(name, x, 1)


def test_rounding_to_bfloat16():
    ties = (torch.arange(2**16, dtype=torch.int32) << 16 | 2**15).view(torch.float32)
    x = torch.cat([ties, any_bits(torch.float32, 1021)])
    assert_close(ops.call("aten::_to_copy.out", x, False, None, x.bfloat16()), x.bfloat16(), EXACT)


def test_nonzero():
    check("nonzero.out", torch.rand(7, 131, 97) < torch.linspace(-1, 1, 131)[:, None])
    check("nonzero.out", torch.rand(40_001) < 0.5)
    check("nonzero.out", torch.rand(3, 2, 9001, 2) < torch.tensor([1, 0, 0.001])[:, None, None, None])


@pytest.mark.parametrize("largest", [False, True])
def test_the_first_few_have_pytorchs_ties(largest):
    x = torch.randint(40, (9, 700)).float()
    x[0, 2], x[1, 500] = torch.nan, torch.nan
    check("topk.values", x, 10, 1, largest, True)


@pytest.mark.parametrize("interpolation", range(3))
@pytest.mark.parametrize("padding", range(3))
def test_grid_sample(interpolation, padding):
    x, grid = torch.randn(2, 19, 90, 101), torch.randn(2, 2, 150, 2)
    grid = (grid * 64).round() / 64 + 2**-9  # So that no rounding moves a point.
    check("grid_sampler_2d.out", x, grid, interpolation, padding, False, closeness=SUMMED)


@pytest.mark.parametrize("name", ["_softmax.out", "_log_softmax.out"])
@pytest.mark.parametrize("length", [1, 3, 16, 32, 33])
def test_softmax_of_many_short_lanes(name, length):
    x = torch.randn(2, length, 150) * 5
    x[0, 0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 200])
    x[1, :, 7] = -torch.inf
    check(name, x, 1, False, closeness=SUMMED)
    check(name, x.mT.contiguous(), 2, False, closeness=SUMMED)
    check(name, x.mT.contiguous().mT.half(), 1, False, closeness=SUMMED)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64, torch.complex128], ids=str)
@pytest.mark.parametrize(("name", "mode"), [("reflection", "reflect"), ("replication", "replicate")])
def test_padding_of_many_rows_and_of_long_ones(dtype, name, mode):
    images = torch.randint(200, (2, 9, 70, 131)).to(dtype)
    for x in images, images.contiguous(memory_format=torch.channels_last), images.view(1, 1, 7, -1):
        for amounts in (2, 5, 3, 1), (-4, 100, 0, -2), (0, 0, 1, 1):
            padded = ops.call(f"aten::{name}_pad2d.out", x, amounts, threads=3)
            np.testing.assert_array_equal(padded, torch.nn.functional.pad(x, amounts, mode))
