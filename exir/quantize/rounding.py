"""From floats to integers and scales.

runtime/compute/quant/quantize_rows.cpp takes the same steps for activations in the same precision, since a value that
rounded the other way would be a whole level off.
"""

import torch
import torch.nn.functional as F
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


def round_groups(x: Tensor, bits: int, group: int) -> tuple[Tensor, Tensor]:
    """Symmetrically, along the last axis of a float32 tensor. Gives whole numbers as floats, and each group's scale."""
    groups = F.pad(x, [0, -x.shape[-1] % group]).unflatten(-1, [-1, group])
    if bits == 4:
        chunks = groups.flatten(0, -2).split(_SEARCHED_AT_ONCE // group)
        scales = torch.cat([_best_narrow_scales(chunk) for chunk in chunks]).view(*groups.shape[:-1], 1)
        whole = (groups / scales).round_().clamp_(-8, 7)
    else:
        scales = _scales(groups.abs(), bits)
        whole = (groups * scales.reciprocal()).round_()
    return whole.flatten(-2)[..., : x.shape[-1]], scales.squeeze(-1)


def scaled(whole: Tensor, scales: Tensor, group: int) -> Tensor:
    """The values that rounded groups stand for. A single scale serves the whole axis."""
    return whole * (scales if scales.shape[-1] == 1 else scales.repeat_interleave(group, -1)[..., : whole.shape[-1]])


def round_calibrated(x: Tensor, multipliers: Tensor, zero_point: int) -> Tensor:
    """To int8, as floats. What is not finite becomes NaN."""
    return torch.where(x.isfinite(), ((x * multipliers).round() + zero_point).clamp(-128, 127), torch.nan)


def _scales(magnitudes: Tensor, bits: int) -> Tensor:
    largest = magnitudes.amax(-1, keepdim=True).clamp(min=_LEAST_MAGNITUDE)
    share = torch.tensor(1 / (2 ** (bits - 1) - 1), dtype=torch.float32)
    if bits == 16:
        levels = (magnitudes * (largest.reciprocal() * _NORM_LEVELS)).ceil_()
        # PyTorch's float32 square root may be off in the last bit.
        norm = levels.square_().sum(-1, keepdim=True).double().sqrt().float()
        share = torch.maximum(norm * (1 / (_NORM_LEVELS * _LARGEST_NORM)), share)
    return torch.where(largest.isfinite(), largest * share, torch.nan)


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
