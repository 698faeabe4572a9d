"""The quantized_decomposed operators give what PyTorch's definitions of them give."""

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # It defines them.

import rushlight
from rushlight.runtime import ops

theirs = torch.ops.quantized_decomposed
CODES = {torch.uint8: 0, torch.int8: 1, torch.int16: 2, torch.int32: 3, torch.float16: 5, torch.float32: 6}
RANGES = [(-128, 127, torch.int8), (-8, 7, torch.int8), (0, 255, torch.uint8), (-30000, 30000, torch.int16)]


def ours(name, *args):
    result = ops.call(f"quantized_decomposed::{name}", *(CODES[x] if isinstance(x, torch.dtype) else x for x in args))
    return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture
def x():
    """Strided, longer than a block, with ties and with values past every range."""
    torch.manual_seed(0)
    values = torch.randn(3, 1100, 4).transpose(1, 2) * 20
    values[0, 0, :9] = torch.tensor([0.125, 0.375, -0.125, -0.375, 0.625, 1e9, -1e9, 0.0, -0.0])
    return values


@pytest.mark.parametrize("limits", RANGES, ids=str)
@pytest.mark.parametrize("scale", [0.25, 0.3])
def test_per_tensor(x, scale, limits):
    stored = theirs.quantize_per_tensor(x, scale, 3, *limits)
    tensors = torch.tensor([scale], dtype=torch.float64), torch.tensor([3])
    assert_equal(ours("quantize_per_tensor.out", x, scale, 3, *limits), stored)
    assert_equal(ours("quantize_per_tensor.Tensor_out", x, *tensors, *limits), stored)
    real = theirs.dequantize_per_tensor(stored, scale, 3, *limits)
    assert_equal(ours("dequantize_per_tensor.out", stored, scale, 3, *limits, None), real)
    assert_equal(ours("dequantize_per_tensor.Tensor_out", stored, *tensors, *limits, torch.float16), real.half())


def test_int32_saturates():
    stored = ours(
        "quantize_per_tensor.out", torch.tensor([-torch.inf, 5e9, 7]), 1.0, 0, -(2**31), 2**31 - 1, torch.int32
    )
    assert stored.tolist() == [-(2**31), 2**31 - 128, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_channel(x, axis, dtype):
    scales, zero_points = torch.rand(x.shape[axis], dtype=dtype) + 0.1, torch.randint(-9, 9, [x.shape[axis]])
    scales[0] = 0.25
    stored = theirs.quantize_per_channel(x, scales, zero_points, axis, *RANGES[0])
    assert_equal(ours("quantize_per_channel.out", x, scales, zero_points, axis, *RANGES[0]), stored)
    for offsets in (zero_points, None):
        real = theirs.dequantize_per_channel(stored, scales, offsets, axis, *RANGES[0])
        assert_equal(ours("dequantize_per_channel.out", stored, scales, offsets, axis, *RANGES[0], None), real)


def test_per_token(x):
    x[1, 0], x[1, 1], x[1, 2] = 0, x[1, 1].abs(), -x[1, 2].abs()
    parameters = theirs.choose_qparams_per_token_asymmetric(x, torch.int8)
    assert_equal(ours("choose_qparams_per_token_asymmetric.out", x, torch.int8), parameters)
    parameters[0][0, 0], parameters[1][0, 0] = 0.25, 3
    stored = theirs.quantize_per_token(x, *parameters, *RANGES[0])
    assert_equal(ours("quantize_per_token.out", x, *parameters, *RANGES[0]), stored)
    real = theirs.dequantize_per_token(stored, *parameters, *RANGES[0], torch.float32)
    assert_equal(ours("dequantize_per_token.out", stored, *parameters, *RANGES[0], torch.float32), real)


@pytest.mark.parametrize("limits", RANGES, ids=str)
def test_choosing_for_a_tensor(x, limits):
    for values in (x, x[1], x[1].abs(), x[1] * 0):
        arguments = values, *limits[:2], 2**-12, limits[2]
        assert_equal(ours("choose_qparams.Tensor_out", *arguments), theirs.choose_qparams.tensor(*arguments))


def test_add():
    a, b = torch.arange(0, 250, 5, dtype=torch.uint8)[:, None], torch.arange(0, 250, 7, dtype=torch.uint8)
    expected = theirs.quantize_per_tensor((a - 9.0) * 0.3 + (b - 200.0) * 0.7, 0.4, 100, *RANGES[2])
    assert_equal(ours("add.out", a, 0.3, 9, 0, 255, b, 0.7, 200, 0, 255, 0.4, 100, 0, 255), expected)


def packed(whole, bits):
    if bits == 8:
        return whole.to(torch.int8)
    shifts = torch.tensor([4, 0] if bits == 4 else [0, 2, 4, 6])
    return ((whole + 2 ** (bits - 1)).unflatten(1, (-1, len(shifts))) << shifts).sum(-1).to(torch.uint8)


@pytest.mark.parametrize("groups", [(), (3,)], ids=["rows", "groups"])
@pytest.mark.parametrize(("name", "bits"), [("byte", 8), ("4bit", 4), ("2bit", 2)])
def test_embedding(name, bits, groups):
    torch.manual_seed(0)
    limits = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    whole, indices = torch.randint(limits[0], limits[1] + 1, (5, 1200)), torch.tensor([[4, 0, 4], [1, 2, 3]]).T
    scales, zero_points = torch.rand(5, *groups), torch.randint(-1, 2, (5, *groups)).float()
    grouped, spread = whole.view(5, *groups, -1), scales[..., None]
    arguments = packed(whole, bits), scales, zero_points, *limits, indices
    expected = ((grouped - zero_points[..., None]) * spread).flatten(1)[indices]
    assert_equal(ours(f"embedding_{name}.out", *arguments), expected)
    arguments = packed(whole, bits), scales, None, *limits, indices, torch.float16
    assert_equal(ours(f"embedding_{name}.dtype_out", *arguments), (grouped * spread).flatten(1)[indices].half())


def test_mixed_products():
    torch.manual_seed(0)
    whole, scales = torch.randint(-128, 128, (5, 1200), dtype=torch.int8), torch.rand(5, 2) / 100
    real, rows = whole * scales.repeat_interleave(600, 1), torch.randn(3, 1200)
    torch.testing.assert_close(
        ours("mixed_linear.out", rows, whole, scales, None, None), rows @ real.T, rtol=0, atol=1e-4
    )
    short = rows[:, :5]
    torch.testing.assert_close(ours("mixed_mm.out", short, whole, scales[:, 0], None), short @ (whole * scales[:, :1]))


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("quantize_per_tensor.out", (np.ones(2, "f"), 1.0, 0, -128, 128, 1), "not a range of int8"),
        ("quantize_per_tensor.out", (np.ones(2, "f"), 1.0, 0, 0, 1, 6), "the stored dtype must be"),
        ("quantize_per_channel.out", (np.ones(2, "f"), np.ones(3), np.ones(2), 0, 0, 1, 1), r"expected sizes \[2\]"),
        ("quantize_per_token.out", (np.ones(2, "f"), np.ones(3), np.ones(1), 0, 1, 1), "does not broadcast"),
        ("embedding_byte.out", (np.ones((2, 2), "b"), np.ones(2), None, 0, 1, np.int64([2])), "index 2 is outside"),
        ("embedding_byte.out", (np.ones((2, 2), "b"), np.ones(1), None, 0, 1, np.int64([0])), "cannot be the scales"),
        ("mixed_mm.out", (np.ones((1, 3), "f"), np.ones((2, 2), "b"), np.ones(2), None), "cannot multiply"),
    ],
)
def test_faulty_arguments_are_refused(name, args, message):
    with pytest.raises(rushlight.RunError, match=message):
        ops.call(f"quantized_decomposed::{name}", *args)
