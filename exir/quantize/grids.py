"""Chooses the 256 values that each channel of an image can have as a byte."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import has_plain_options, is_float32
from rushlight.exir.ir.nodes import args_of, aten, is_call, tensor_type
from rushlight.exir.quantize.ranges import Ranges, Seen

_TOP = 255
# A channel that was quiet in calibration may not always be, and clipping costs far more than rounding. So each gets the
# whole image's range, unless rounding in that would cost more than this many times what the average channel's does in
# its own range. Before a depthwise layer, no other channel makes up for one that is lost.
_WIDENING, _DEPTHWISE_WIDENING = 12, 4
# An image keeps the grid of what it was picked from, if that spans at most this many times its own range.
_MOST_INHERITED = 2
_LEAST_STEP = 2.0**-100


@dataclass(frozen=True)
class Grid:
    """In each channel, a byte q stands for (q - zero_point) * step. Both are float64."""

    steps: Tensor
    zero_points: Tensor

    @staticmethod
    def over(ranges: Ranges, is_depthwise: bool) -> "Grid":
        widening = _DEPTHWISE_WIDENING if is_depthwise else _WIDENING
        low, high = ranges.low.double().clamp(max=0), ranges.high.double().clamp(min=0)
        least, greatest, spans = float(low.min()), float(high.max()), high - low
        gains = torch.ones_like(spans) if ranges.squared_gains is None else ranges.squared_gains
        spare = (widening * (spans.square() * gains).mean() / gains).nan_to_num(math.inf)
        spans = (spans.square() + spare.where(spare > 0, math.inf)).sqrt().clamp(max=greatest - least or 1.0)
        starts = torch.minimum((low + high - spans) / 2, greatest - spans).clamp(min=least)
        steps = (spans / _TOP).clamp(min=_LEAST_STEP).float().double()
        return Grid(steps, (-starts / steps).round().clamp(0, _TOP))

    def floats_of(self, images: Tensor) -> Tensor:
        return (images - self.zero_points.float()[:, None, None]) * self.steps.float()[:, None, None]

    def lies_within(self, low: float, high: float) -> bool:
        """If so, saturating a byte clamps it to those bounds too."""
        ends = -self.zero_points, _TOP - self.zero_points
        return bool((ends[0] > low / self.steps - 0.5).all() and (ends[1] < high / self.steps + 0.5).all())


def is_image(value: Any) -> bool:
    shape = tensor_type(value).shape if isinstance(value, fx.Node) and is_float32(value) else ()
    return len(shape) == 4 and isinstance(shape[1], int) and 0 not in shape


def channels_of(image: fx.Node) -> int:
    return int(tensor_type(image).shape[1])


def moved_images(node: fx.Node) -> list[fx.Node]:
    """The images whose elements a call only moves or picks, within each image, and so can do that to bytes."""
    images: list[Any] = []
    if is_call(node, operators.max_pool2d, aten.upsample_nearest2d.vec):
        images = [node.args[0]]
    elif is_call(node, aten.cat.default) and args_of(node)[1] in (1, -3):
        images = args_of(node)[0]
    elif is_call(node, aten.slice.Tensor) and args_of(node)[1] % 4 != 0 and has_plain_options(node.args[1:]):
        images = [node.args[0]]
    return images if all(map(is_image, images)) else []


def sliced_channels(node: fx.Node) -> slice:
    is_sliced = is_call(node, aten.slice.Tensor) and args_of(node)[1] % 4 == 1
    return slice(*args_of(node)[2:]) if is_sliced else slice(None)


def passes_bytes(node: fx.Node, seen: Seen) -> bool:
    """Whether a call can move the bytes of its images. What it drops, such as a mask, must not widen their range."""
    own, *parts = (seen.get((image, 1)) for image in [node, *moved_images(node)])
    if own is None or not parts or not all(part and part.are_finite for part in parts):
        return False
    return all(part and _span(part) <= _MOST_INHERITED * _span(own) for part in parts)


def grid_of(image: fx.Node, seen: Seen) -> Grid | None:
    """It follows from the fused float graph alone, so the layers on both sides agree. None if there is no range."""
    if passes_bytes(image, seen):
        parts = [grid for part in moved_images(image) if (grid := grid_of(part, seen))]
        steps, zero_points = torch.cat([part.steps for part in parts]), torch.cat([part.zero_points for part in parts])
        return Grid(steps[sliced_channels(image)], zero_points[sliced_channels(image)])
    ranges = seen.get((image, 1))
    if ranges is None or not ranges.are_finite:
        return None
    groups = {args_of(user)[2] for user in image.users if is_call(user, operators.conv_layer)}
    return Grid.over(ranges, is_depthwise=groups == {channels_of(image)})


def _span(ranges: Ranges) -> float:
    return max(float(ranges.high.max()), 0) - min(float(ranges.low.min()), 0)
