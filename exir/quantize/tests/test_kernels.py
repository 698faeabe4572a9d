"""Rounding and packing in PyTorch, against the kernels that read their results."""

import pytest
import torch

import rushlight
from rushlight.exir.quantize import bounds, operators
from rushlight.exir.quantize.formats import FORMATS, round_groups
from rushlight.exir.quantize.rounding import scaled
from rushlight.runtime import ops

GROUPS = {bits: row.group for bits, row in FORMATS.items()}
NO_EPILOGUE = [None, None, "none", 0.0, 0.0]
every_width = pytest.mark.parametrize("bits", GROUPS)


def heavy_tailed(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) ** 3


def packed(weight, bits):
    whole, scales = round_groups(weight, bits, GROUPS[bits] if FORMATS[bits].has_group_scales else weight.shape[1])
    return FORMATS[bits].pack(whole), FORMATS[bits].pack_scales(scales)


def linear_arguments(x, weight, bits):
    panels, scales = packed(weight, bits)
    return [x, panels, len(weight), scales, bits, GROUPS[bits], "dynamic", None, 0, *NO_EPILOGUE]


def call_linear(arguments):
    return torch.from_numpy(ops.call("rushlight::quantized_linear.out", *arguments))


@every_width
def test_packing_loses_nothing(bits):
    whole, _ = round_groups(heavy_tailed(42, 77), bits, GROUPS[bits])
    assert torch.equal(FORMATS[bits].unpack(FORMATS[bits].pack(whole, groups=2), 42, 77).float(), whole)


@pytest.mark.parametrize("magnitude", [1e-30, 1, 3e38])
def test_groups_of_16_bits_have_products_that_fit_int32(magnitude):
    rows = torch.cat([torch.ones(1, 128), torch.eye(128)[:1], torch.ones(128, 128).tril(), heavy_tailed(50, 128)])
    whole, _ = round_groups(rows / rows.abs().amax(1, keepdim=True) * magnitude, 16, 128)
    assert whole.abs().max() == 32767
    assert 0.99 * 2**31 < whole.double().square().sum(1).max() < 2**31


def test_4_bits_lose_less_than_by_scaling_the_extreme():
    groups = torch.randn(1000, 32, generator=torch.Generator().manual_seed(0))
    plain = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    plain_error = ((groups / plain).round().clamp(-8, 7) * plain - groups).norm()
    assert (scaled(*round_groups(groups, 4, 32), 32) - groups).norm() < 0.96 * plain_error


@every_width
def test_groups_of_zeros_stay_zeros(bits):
    assert not scaled(*round_groups(torch.zeros(3, 70), bits, 32), 32).any()


@every_width
def test_the_kernel_rounds_every_activation_as_the_reference_does(bits):
    x = heavy_tailed(2000, 150) * torch.logspace(-25, 25, 2000)[:, None]
    arguments = linear_arguments(x, torch.eye(150), bits)
    torch.testing.assert_close(call_linear(arguments), operators.quantized_linear(*arguments), rtol=1e-6, atol=0)


def bounded_arguments(x, weight):
    whole, scales = bounds.round_weights(weight)
    panels, scales = FORMATS[8].pack(whole), FORMATS[8].pack_scales(scales)
    return [x, panels, len(weight), scales, 8, GROUPS[8], "bounded", None, 0, *NO_EPILOGUE]


def dense_and_sparse_rows():
    uniform = torch.rand(500, 128, generator=torch.Generator().manual_seed(0))
    runs = torch.ones(128, 128).tril()
    return torch.cat([uniform, uniform - 0.5, runs, -runs * (torch.arange(128) % 4 < 2), heavy_tailed(500, 128)])


@pytest.mark.parametrize("magnitude", [1e-30, 1, 1e38])
def test_bounded_rounding_keeps_sums_within_16_bits(magnitude):
    rows = dense_and_sparse_rows()
    rows = rows / rows.abs().amax(1, keepdim=True) * magnitude
    inputs, weights = bounds.round_rows(rows, 64)[0], bounds.round_weights(rows)[0]
    assert 120 < inputs.view(-1, 2).sum(1).abs().max() <= 128
    for whole in inputs, weights:
        assert whole.abs().max() <= 127
        assert 0.95 * 2**15 < whole.view(-1, 8, 2, 2).square().sum([1, 3]).max() < 2**15


@pytest.mark.parametrize("depth", [32, 96, 115, 128])
def test_the_kernel_keeps_the_bounds_as_the_reference_does(depth):
    x = dense_and_sparse_rows()[:, :depth]
    arguments = bounded_arguments(x * torch.logspace(-25, 25, len(x))[:, None], torch.eye(depth))
    torch.testing.assert_close(call_linear(arguments), operators.quantized_linear(*arguments), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (1, torch.zeros(1, 2, 9, 16, 4, dtype=torch.uint8), "expected the panels as"),
        (2, 33, "expected the panels as"),
        (3, torch.zeros(1, 2, 2, 16), "expected the scales as"),
        (4, 5, "no format of weights with 5 bits"),
        (5, 48, "a multiple of 32"),
        (5, 1 << 20, "up to 16384"),
        (6, "fuzzy", "no arithmetic called 'fuzzy'"),
        (6, "static", "needs at most 8 bits, and multipliers"),
    ],
)
def test_the_kernel_refuses_arguments_that_do_not_fit(index, value, message):
    arguments = linear_arguments(torch.ones(2, 40), heavy_tailed(20, 40), 8)
    arguments[index] = value
    with pytest.raises(rushlight.RunError, match=message):
        call_linear(arguments)
