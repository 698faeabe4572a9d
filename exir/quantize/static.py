"""Turns the ranges that calibration saw into a layer's fixed scales."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rushlight.exir.quantize.ranges import Ranges

# A channel that was quiet in calibration may not always be, so it counts as at least this share of the loudest.
_QUIETEST = 1 / 16
_LEAST_SCALE = 2.0**-100


@dataclass(frozen=True)
class Fixed:
    """With q = round(x * multipliers) + zero_point, the layer is (q - zero_point) * scale @ weight.T."""

    multipliers: Tensor
    zero_point: int
    scale: float
    weight: Tensor


def fix_ranges(weight: Tensor, groups: int, ranges: Ranges, balances: bool) -> Fixed:
    """`weight` is [features, depth], and its depth runs over (taps, channels of a group).

    If it `balances`, each channel of the input is divided by a number that its weights are multiplied by, so that loud
    channels leave levels for the others.
    """
    low, high = ranges.low.double().view(groups, -1), ranges.high.double().view(groups, -1)
    by_channel = weight.reshape(groups, len(weight) // groups, -1, low.shape[1])
    divisors = torch.ones_like(low)
    if balances:
        in_rows = by_channel.abs() / by_channel.abs().amax((2, 3), keepdim=True)
        divisors = (_shares(torch.maximum(-low, high)) / _shares(in_rows.nan_to_num().amax((1, 2)))).sqrt()
    least, greatest = min(float((low / divisors).min()), 0), max(float((high / divisors).max()), 0)
    scale = max((greatest - least) / 255, _LEAST_SCALE) if greatest > least else 1.0
    zero_point = round(-least / scale) - 128
    multipliers = (1 / (scale * divisors)).float()[:, None].expand(-1, by_channel.shape[2], -1).flatten()
    return Fixed(multipliers, zero_point, scale, (by_channel * divisors.float()[:, None, None]).view(weight.shape))


def _shares(magnitudes: Tensor) -> Tensor:
    return (magnitudes / magnitudes.max()).nan_to_num(1).clamp(min=_QUIETEST)
