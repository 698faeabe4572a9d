"""The operators of transposed convolutions, and the weight as their kernel reads it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.operators import EPILOGUE, ON_CHANNEL_SLICES, WINDOWS, define

# The padding is cut off the result, and then the output padding is added below it and on its right.
_OPTIONS = f"{WINDOWS}, int[] output_padding, {EPILOGUE}"


def turned(weight: Tensor, groups: int) -> Tensor:
    """From [channels, features of a group, ...] to [features, channels of a group, ...], or back."""
    return torch.unflatten(weight, 0, [groups, -1]).transpose(1, 2).flatten(0, 1)


@define(f"Tensor input, Tensor weight, int groups, {_OPTIONS}")
def conv_transpose_layer(x: Tensor, weight: Tensor, groups: int, *rest: Any) -> Tensor:
    """The weight is turned. As `conv_layer`, this never reaches a file."""
    stride, (top, left, bottom, right), dilation, (below, beside), bias, *epilogue = rest
    whole = F.conv_transpose2d(x, turned(operators.with_height(weight), groups), None, stride, 0, 0, groups, dilation)
    cut = F.pad(F.pad(whole, [0, beside, 0, below]), [-left, -right, -top, -bottom])
    return operators.finish(cut if bias is None else cut + bias[:, None, None], *epilogue)


@define(f"Tensor input, Tensor panels, int features, int[] kernel, {_OPTIONS}", ON_CHANNEL_SLICES)
def conv_transpose2d(x: Tensor, panels: Tensor, features: int, kernel: list[int], *rest: Any) -> Any:
    """The panels are as for `conv2d`."""
    stride, padding, dilation, output_padding, bias, *epilogue = rest
    weight, bias = operators.unpacked_kernel(panels, features, kernel, bias, x.dtype)
    return conv_transpose_layer(x, weight, len(panels), stride, padding, dilation, output_padding, bias, *epilogue)
