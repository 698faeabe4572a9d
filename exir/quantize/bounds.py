"""Rounds to 8 bits so that sums of products fit 16 bits, which AVX2 makes almost twice as fast as wider ones.

Of each 32 terms, the even pairs go to one sum and the odd pairs to another. Neither side's 16 terms have a norm above
181, the root of 2^15, so by Cauchy-Schwarz their sum fits. Two neighbours of an input also add up to at most 128, so
that their products with unsigned weights cannot saturate. runtime/compute/quant/quantize_rows.cpp takes the same steps.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.quantize.rounding import to_int8

_SPAN = 32
# Rounding adds at most 2 to the norm of 16 terms. An input's norm is only known to another 2, from its first rounding.
_LARGEST_NORM = 178.9
_LARGEST_HALF_NORM = 89.375


def round_weights(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """From [features, depth] to whole numbers as floats, and a scale for each feature."""
    _, scales = to_int8(matrix)
    norms = _largest_sums(_pairs(matrix / scales).square().sum(-1)).sqrt()
    scales = scales * (norms / _LARGEST_NORM).clamp(min=1)
    return (matrix / scales).round_(), scales


def round_rows(x: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """Along the last axis. Gives whole numbers as floats, and each group's scale."""
    groups = F.pad(x, [0, -x.shape[-1] % group]).unflatten(-1, [-1, group])
    whole, scales = to_int8(groups)
    pairs = _pairs(whole)
    by_pairs = (pairs.sum(-1).abs().amax(-1, keepdim=True) + 1) * _inverse(127)
    # PyTorch's float32 square root may be off in the last bit.
    half_norms = _largest_sums((pairs.square().sum(-1) / 4).floor()).double().sqrt().float()
    scales = scales * torch.maximum(by_pairs, (half_norms + 1) * _inverse(_LARGEST_HALF_NORM)).clamp(min=1)
    return (groups * scales.reciprocal()).round_().flatten(-2)[..., : x.shape[-1]], scales.squeeze(-1)


def _pairs(x: Tensor) -> Tensor:
    return F.pad(x, [0, -x.shape[-1] % _SPAN]).reshape(*x.shape[:-1], -(-x.shape[-1] // _SPAN) * _SPAN // 2, 2)


def _largest_sums(pairs: Tensor) -> Tensor:
    """Adds up the pairs that go to one sum of 16 bits, and gives the largest along the last axis."""
    spans = pairs.reshape(*pairs.shape[:-1], pairs.shape[-1] * 2 // _SPAN, _SPAN // 4, 2)
    return spans.sum(-2).flatten(-2).amax(-1, keepdim=True)


def _inverse(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32).reciprocal()
