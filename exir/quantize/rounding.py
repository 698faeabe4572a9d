"""From floats to integers and scales.

runtime/compute/quant/quantize_rows.cpp takes the same steps for activations in the same precision, since a value that
rounded the other way would be a whole level off.
"""

import torch
from torch import Tensor

# Two groups with no greater norm have a dot product that fits int32, even after rounding.
_LARGEST_NORM = 46300
# For the norm, magnitudes are rounded up to this many levels, so that their squares add up exactly.
_NORM_LEVELS = 256
# A smaller group is scaled as if it were this large, so that its scale has a finite inverse.
_LEAST_MAGNITUDE = 2.0**-110
# The levels that a group's extreme may take in 4 bits. Beyond -8 it is clipped, for the sake of the other weights.
_EXTREME_LEVELS = (-8.0, -7.0, -7.33, -7.67, -8.33, -8.67, -9.0, -9.5)
# The search stays in the cache, and PyTorch wakes no threads for so few elements.
_SEARCHED_AT_ONCE = 32_000


def to_int4(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Each of these rounds symmetrically along the last axis, and gives whole numbers as floats, and scales."""
    scales = narrow_scales(groups)
    return (groups / scales).round_().clamp_(-8, 7), scales


def to_int8(groups: Tensor) -> tuple[Tensor, Tensor]:
    return _divided(groups, _largest(groups), torch.tensor(1 / 127, dtype=torch.float32))


def to_int16(groups: Tensor) -> tuple[Tensor, Tensor]:
    largest = _largest(groups)
    levels = (groups.abs() * (largest.reciprocal() * _NORM_LEVELS)).ceil_()
    # PyTorch's float32 square root may be off in the last bit.
    norm = levels.square_().sum(-1, keepdim=True).double().sqrt().float()
    return _divided(groups, largest, (norm * (1 / (_NORM_LEVELS * _LARGEST_NORM))).clamp(min=1 / 32767))


def narrow_scales(groups: Tensor, importance: Tensor | None = None) -> Tensor:
    """For 4 bits: of several scales in bfloat16, the one with the least squared error, weighted by `importance`.

    `groups` is [features, groups, size], and `importance` [groups, size].
    A scale's sign gives its group's extreme the level -8.
    """
    chunks = groups.split(max(_SEARCHED_AT_ONCE // groups[0].numel(), 1))
    return torch.cat([_best_narrow_scales(chunk, importance) for chunk in chunks])


def scaled(whole: Tensor, scales: Tensor, group: int) -> Tensor:
    """The values that rounded groups stand for. A single scale serves the whole axis."""
    return whole * (scales if scales.shape[-1] == 1 else scales.repeat_interleave(group, -1)[..., : whole.shape[-1]])


def _largest(groups: Tensor) -> Tensor:
    return groups.abs().amax(-1, keepdim=True).clamp(min=_LEAST_MAGNITUDE)


def _divided(groups: Tensor, largest: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    scales = torch.where(largest.isfinite(), largest * share, torch.nan)
    return (groups * scales.reciprocal()).round_(), scales


def _best_narrow_scales(groups: Tensor, importance: Tensor | None) -> Tensor:
    extreme = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    extreme = torch.where(extreme.abs() < _LEAST_MAGNITUDE, _LEAST_MAGNITUDE, extreme)
    shares = groups / extreme
    candidates, gains = [], []
    for level in _EXTREME_LEVELS:
        whole = (shares * level).round_().clamp_(-8, 7)
        weighted = whole if importance is None else whole * importance
        overlap = torch.linalg.vecdot(weighted, shares)
        fitted = overlap / torch.linalg.vecdot(weighted, whole)
        candidates.append(fitted.nan_to_num(1 / level))
        # The squared error is what the group's own square exceeds this by.
        gains.append(overlap * candidates[-1])
    best = torch.stack(candidates, -1).gather(-1, torch.stack(gains, -1).argmax(-1, keepdim=True))
    return (best * extreme).bfloat16().float()
