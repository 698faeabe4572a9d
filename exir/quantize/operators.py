"""The quantized operators, each defined by what it computes in PyTorch. Their kernels are in runtime/kernels/fused.

A layer takes and gives float32, and has the arguments of its float twin, with these before the epilogue:

    scales, bits   of the weights, which are packed as formats.py says
    group          how many consecutive terms share a scale
    arithmetic     "dynamic": each group of an input row is rounded, to as many bits as the format says
                   "bounded": the same, but with 8 bits both sides keep the bounds of bounds.py. A processor that has no
                              use for them may round the input as "dynamic" does
                   "adaptive": "bounded", or "float" on a processor where the load expects that to be quicker
                   "static": the input is rounded with `multipliers` and `zero_point`, and those integers are summed.
                             Only stored files have it, so only the kernel computes it
                   "float": the input stays as it is
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.backends.native import experts, recurrent
from rushlight.exir.backends.native import operators as floats
from rushlight.exir.backends.native.panels import PANEL, unpack_panels
from rushlight.exir.quantize import bounds
from rushlight.exir.quantize.formats import FORMATS, round_groups, rows_at_once
from rushlight.exir.quantize.rounding import scaled

_WEIGHTS = "Tensor scales, int bits, int group"
_LAYER = f"{_WEIGHTS}, str arithmetic, Tensor? multipliers, int zero_point, {floats.EPILOGUE}"
_CONVOLUTION = f"Tensor input, Tensor panels, int features, int[] kernel, {floats.WINDOWS}, {_LAYER}"


def _dequantized(panels: Tensor, features: int, depth: int, scales: Tensor, bits: int, group: int) -> Tensor:
    whole = FORMATS[bits].unpack(panels, features, depth)
    return scaled(whole, unpack_panels(scales, features).float(), group)


def _rounded_on_the_fly(rows: Tensor, bits: int, group: int, arithmetic: str) -> Tensor:
    if arithmetic != "dynamic" and bits == 8:
        return scaled(*bounds.round_rows(rows.float(), group), group).to(rows.dtype)
    return scaled(*round_groups(rows.float(), FORMATS[bits].activation_bits, group), group).to(rows.dtype)


def _multiply(rows: Tensor, panels: Tensor, features: int, arguments: tuple[Any, ...]) -> Tensor:
    """From [..., groups, depth] to [..., features], with the bias."""
    scales, bits, group, arithmetic, _, _, bias = arguments[:7]
    groups, depth = rows.shape[-2:]
    if arithmetic in ("dynamic", "bounded", "adaptive"):
        rows = _rounded_on_the_fly(rows, bits, group, arithmetic)
    left, parts = rows.reshape(-1, groups, depth).transpose(0, 1), []
    step = rows_at_once(depth) // PANEL
    for part, its_scales in zip(panels.split(step, 1), scales.split(step, 1), strict=True):
        weight = _dequantized(part, groups * part.shape[1] * PANEL, depth, its_scales, bits, group)
        parts.append(left @ weight.to(rows.dtype).view(groups, -1, depth).mT)
    sums = torch.cat(parts, -1)[..., : features // groups].transpose(0, 1).reshape(*rows.shape[:-2], features)
    return sums if bias is None else sums + bias


@floats.define(f"Tensor input, Tensor panels, int features, {_LAYER}", floats.ON_ROWS)
def quantized_linear(x: Tensor, panels: Tensor, features: int, *rest: Any) -> Tensor:
    return floats.finish(_multiply(x.unsqueeze(-2), panels, features, rest), *rest[7:])


@floats.define(f"{experts.GROUPED}, {_WEIGHTS}, str arithmetic", floats.ON_ROWS)
def quantized_grouped_linear(
    x: Tensor, panels: Tensor, features: int, ends: Tensor, scales: Tensor, *rest: Any
) -> Tensor:
    """The arithmetic is "dynamic" or "bounded"."""

    def multiply(rows: Tensor, group: int) -> Tensor:
        return _multiply(rows.unsqueeze(1), panels[group, None], features, (scales[group, None], *rest, None, 0, None))

    return experts.by_group(x, ends, features, multiply)


torch.library.register_fake(quantized_grouped_linear, experts.empty_result)


def patches(x: Tensor, groups: int, kernel: list[int], *windows: list[int]) -> Tensor:
    """[batch, height, width, groups, depth]. A depth runs over (height, width, channel of a group)."""
    stride, (top, left, bottom, right), dilation = windows
    x = F.pad(x, [left, right, top, bottom]).unflatten(1, [groups, -1])
    for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 3):
        x = x.unfold(axis, (taps - 1) * gap + 1, step)[..., ::gap]
    return x.permute(0, 3, 4, 1, 5, 6, 2).flatten(4)


@floats.define(_CONVOLUTION, floats.ON_PIXELS)
def quantized_conv2d(x: Tensor, panels: Tensor, features: int, kernel: list[int], *rest: Any) -> Tensor:
    """A row is the patch of one output pixel and one group of channels."""
    rows, layer = patches(x, len(panels), kernel, *rest[:3]), rest[3:]
    return floats.finish(_multiply(rows, panels, features, layer).permute(0, 3, 1, 2), *layer[7:])


@floats.define(_CONVOLUTION, floats.ON_PIXELS)
def quantized_depthwise_conv2d(x: Tensor, panels: Tensor, features: int, kernel: list[int], *rest: Any) -> Tensor:
    """The panels hold one matrix of [channels, taps], and the arithmetic is float."""
    weight = _dequantized(panels, features, math.prod(kernel), *rest[3:6]).to(x.dtype)
    result: Tensor = floats.depthwise_conv2d(x, weight.T.unflatten(0, kernel), *rest[:3], *rest[9:])
    return result


@floats.define(f"Tensor panels, int rows, int width, {_WEIGHTS}, Tensor indices")
def quantized_embedding(panels: Tensor, rows: int, width: int, *rest: Any) -> Tensor:
    """The table is packed as a linear layer's weight is, so that the two can be one."""
    scales, bits, group, indices = rest
    # This refuses an index that is out of range.
    indices = F.embedding(indices, torch.arange(rows)[:, None])[..., 0]
    used, places = (indices // PANEL).unique(return_inverse=True)
    table = _dequantized(panels[:, used], len(used) * PANEL, width, scales[:, used], bits, group)
    return F.embedding(places * PANEL + indices % PANEL, table)


@floats.define(f"Tensor input, Tensor panels, {recurrent.STATE}, {_WEIGHTS}, str arithmetic", floats.ON_ROWS)
def quantized_recurrence(x: Tensor, panels: Tensor, *rest: Any) -> Tensor:
    """The arithmetic is "dynamic" or "bounded". A projection computes in float."""
    state, (scales, bits, group, arithmetic) = rest[:4], rest[4:]
    matrices, units = recurrent.shape_of_weight(*state[:3])
    weight = _dequantized(panels, matrices * units, state[1].shape[2], scales, bits, group).to(x.dtype)
    return recurrent.recur(x, weight, *state, rounded=lambda rows: _rounded_on_the_fly(rows, bits, group, arithmetic))


@floats.define(floats.ATTENTION, floats.ON_HEADS)
def quantized_attention(*arguments: Any) -> Tensor:
    """The kernel may round to 16 bits inside, which typically moves a result by a thousandth."""
    result: Tensor = floats.attention(*arguments)
    return result
