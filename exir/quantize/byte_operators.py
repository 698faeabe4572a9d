"""The operators on images of bytes, each defined by what it computes in PyTorch.

Their kernels are in runtime/kernels/fused/calibrated.cpp. Most end by requantizing their values, channel by channel:

    activation(values * scales + bias + residual * residual_scales) * multipliers + offsets

If it `rounds`, the result is the nearest byte. No byte stands for NaN or infinity, so a `taint` goes beside the bytes:
NaN for each image that had one, which a result of floats then is throughout.
"""

from typing import Any

import torch
from torch import Tensor

from rushlight.exir.backends.native.operators import (
    ACTIVATION,
    EPILOGUE,
    ON_PIXELS,
    WINDOWS,
    conv_layer,
    define,
    finish,
)
from rushlight.exir.quantize.byte_weights import unpack_words, word_order

_REQUANTIZATION = (
    f"Tensor scales, Tensor bias, Tensor? residual, Tensor? residual_scales, {ACTIVATION}, "
    "Tensor? multipliers, Tensor? offsets, bool rounds, Tensor? taint"
)
# Padding is made of the zero points. The sums and the largest norm are those of each feature's weights.
_CONVOLUTION = (
    f"Tensor input, Tensor panels, int features, int[] kernel, {WINDOWS}, "
    "Tensor zero_points, Tensor weight_sums, int largest_norm"
)


def _by_channel(values: Tensor) -> Tensor:
    return values[:, None, None]


def _requantized(values: Tensor, scales: Tensor, bias: Tensor, residual: Tensor | None, *rest: Any) -> Tensor:
    residual_scales, name, alpha, beta, multipliers, offsets, rounds, taint = rest
    residual = None if residual is None else residual * _by_channel(residual_scales)
    y = finish(torch.addcmul(_by_channel(bias), values, _by_channel(scales)), residual, name, alpha, beta)
    if multipliers is not None:
        y = torch.addcmul(_by_channel(offsets), y, _by_channel(multipliers))
    if rounds:
        return y.round_().clamp_(0, 255).to(torch.uint8)
    return y if taint is None else y + taint


def _convolve(is_depthwise: bool, x: Tensor, panels: Tensor, features: int, kernel: list[int], *rest: Any) -> Tensor:
    stride, padding, dilation, zero_points, _, _, scales, *requantization = rest
    groups = features if is_depthwise else len(panels)
    order = word_order(kernel, x.shape[1] // groups, is_depthwise, groups, dilation)
    weight = unpack_words(panels, features, order).to(scales.dtype).unflatten(1, [*kernel, -1]).movedim(3, 1)
    zeros = _by_channel(zero_points.to(scales.dtype))
    sums_of_zeros = (weight.sum([2, 3]).view(groups, -1, weight.shape[1]) @ zeros.view(groups, -1, 1)).flatten()
    sums = conv_layer(x - zeros, weight, groups, stride, padding, dilation, sums_of_zeros, None, "none", 0, 0)
    return _requantized(sums, scales, *requantization)


@define(f"{_CONVOLUTION}, {_REQUANTIZATION}", ON_PIXELS)
def byte_conv2d(*arguments: Any) -> Tensor:
    return _convolve(False, *arguments)


@define(f"{_CONVOLUTION}, {_REQUANTIZATION}", ON_PIXELS)
def byte_depthwise_conv2d(*arguments: Any) -> Tensor:
    return _convolve(True, *arguments)


@define(f"Tensor input, Tensor? gates, {_REQUANTIZATION}", ON_PIXELS)
def requantize(x: Tensor, gates: Tensor | None, scales: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    """Of bytes or floats. Each image's gates multiply the scales and the bias."""
    if gates is None:
        return _requantized(x.to(scales.dtype), scales, bias, *rest)
    gated = (x * _by_channel(scales) + _by_channel(bias)) * gates
    return _requantized(gated, torch.ones_like(scales), torch.zeros_like(bias), *rest)


@define(f"Tensor input, {_REQUANTIZATION}", ON_PIXELS)
def byte_spatial_mean(x: Tensor, scales: Tensor, *rest: Any) -> Tensor:
    return _requantized(x.double().mean([2, 3], keepdim=True).to(scales.dtype), scales, *rest)


@define("Tensor input, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode", ON_PIXELS)
def byte_max_pool2d(x: Tensor, *windows: Any) -> Tensor:
    return torch.max_pool2d(x.float(), *windows).clamp_(min=0).to(torch.uint8)


@define("Tensor input", ON_PIXELS)
def taint(x: Tensor) -> Tensor:
    return (x - x).sum([1, 2, 3], keepdim=True)


@define(f"{_CONVOLUTION}, Tensor steps, bool is_depthwise, Tensor scales, {EPILOGUE}")
def calibrated_layer(x: Tensor, *rest: Any) -> Tensor:
    """A convolution of bytes that takes and gives floats. It reaches no file, and is there to be measured."""
    convolution, (steps, is_depthwise, scales, bias, residual, *activation) = rest[:9], rest[9:]
    levels = _requantized(x, 1 / steps, convolution[6].to(x.dtype), None, None, "none", 0, 0, None, None, True, None)
    ending = residual, torch.ones_like(scales), *activation, None, None, False, taint(x)
    return _convolve(is_depthwise, levels, *convolution, scales, bias, *ending)


# Those that may give bytes. Their last two arguments are `rounds` and `taint`.
ROUNDING = (byte_conv2d, byte_depthwise_conv2d, requantize, byte_spatial_mean)
