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
    chunks = groups.flatten(0, -2).split(_SEARCHED_AT_ONCE // groups.shape[-1])
    scales = torch.cat([_best_narrow_scales(chunk) for chunk in chunks]).view(*groups.shape[:-1], 1)
    return (groups / scales).round_().clamp_(-8, 7), scales


def to_int8(groups: Tensor) -> tuple[Tensor, Tensor]:
    return _divided(groups, _largest(groups), torch.tensor(1 / 127, dtype=torch.float32))


def to_int16(groups: Tensor) -> tuple[Tensor, Tensor]:
    largest = _largest(groups)
    levels = (groups.abs() * (largest.reciprocal() * _NORM_LEVELS)).ceil_()
    # PyTorch's float32 square root may be off in the last bit.
    norm = levels.square_().sum(-1, keepdim=True).double().sqrt().float()
    return _divided(groups, largest, (norm * (1 / (_NORM_LEVELS * _LARGEST_NORM))).clamp(min=1 / 32767))


def scaled(whole: Tensor, scales: Tensor, group: int) -> Tensor:
    """The values that rounded groups stand for. A single scale serves the whole axis."""
    return whole * (scales if scales.shape[-1] == 1 else scales.repeat_interleave(group, -1)[..., : whole.shape[-1]])


def round_calibrated(x: Tensor, multipliers: Tensor, zero_point: int) -> Tensor:
    """To int8, as floats. What is not finite becomes NaN."""
    return torch.where(x.isfinite(), ((x * multipliers).round() + zero_point).clamp(-128, 127), torch.nan)


def _largest(groups: Tensor) -> Tensor:
    return groups.abs().amax(-1, keepdim=True).clamp(min=_LEAST_MAGNITUDE)


def _divided(groups: Tensor, largest: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    scales = torch.where(largest.isfinite(), largest * share, torch.nan)
    return (groups * scales.reciprocal()).round_(), scales


def _best_narrow_scales(groups: Tensor) -> Tensor:
    """Of several scales in bfloat16, the one with the least squared error. Its sign gives the extreme the level -8."""
    extreme = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    extreme = torch.where(extreme.abs() < _LEAST_MAGNITUDE, _LEAST_MAGNITUDE, extreme)
    shares = groups / extreme
    candidates, errors = [], []
    for level in _EXTREME_LEVELS:
        whole = (shares * level).round_().clamp_(-8, 7)
        fitted = torch.linalg.vecdot(whole, shares) / torch.linalg.vecdot(whole, whole)
        candidates.append(fitted.nan_to_num(1 / level))
        errors.append(torch.linalg.vector_norm(whole.mul_(candidates[-1][:, None]).sub_(shares), dim=-1))
    best = torch.stack(candidates, -1).gather(-1, torch.stack(errors, -1).argmin(-1, keepdim=True))
    return (best * extreme).bfloat16().float()
