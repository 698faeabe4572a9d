"""How far apart two values of one type are."""

import math
from typing import Any

import torch

# Kernels for 16-bit types compute in float32, so that each rounds only once.
_ROUNDINGS = 128
_ROUNDINGS_IN_16_BITS = 4
# How many times eager's own error ours may be.
_ERROR_MULTIPLE = 16


def as_tensor(value: Any) -> torch.Tensor:
    return value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=torch.float64)


def is_inexact(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float)


def same_type(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.dtype == b.dtype and a.shape == b.shape
    return type(a) is type(b)


def _as_real(value: Any) -> torch.Tensor:
    tensor = as_tensor(value).detach()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.double()


def differences(a: Any, b: Any) -> torch.Tensor:
    """Element by element. A NaN or an infinity is infinitely far from all but itself."""
    a, b = _as_real(a), _as_real(b)
    gaps: torch.Tensor = (a - b).abs().nan_to_num(math.inf, math.inf)
    return gaps.masked_fill((a == b) | (a.isnan() & b.isnan()), 0)


def distance(a: Any, b: Any) -> float:
    gaps = differences(a, b)
    return float(gaps.max()) if gaps.numel() else 0.0


def magnitude(value: Any) -> float:
    """The largest finite element, without its sign."""
    tensor = _as_real(value)
    return float(tensor.abs().nan_to_num(0, 0).max()) if tensor.numel() else 0.0


def tolerance(value: Any) -> float:
    """What rounding may add up to in this dtype, as a share of a tensor's largest element."""
    limits = torch.finfo(as_tensor(value).dtype)
    return limits.eps * (_ROUNDINGS if limits.bits >= 32 else _ROUNDINGS_IN_16_BITS)


def is_near(value: Any, expected: Any, slack: float = 1) -> bool:
    if not same_type(value, expected):
        return False
    if not is_inexact(expected):
        return bool(torch.equal(value, expected) if isinstance(expected, torch.Tensor) else value == expected)
    return distance(value, expected) <= slack * tolerance(expected) * magnitude(expected)


def is_as_accurate(value: Any, expected: Any, truth: Any, scale: float = 0) -> bool:
    """Whether `value` is about as near to `truth`, which was computed in float64, as `expected` is.

    `scale` is the size of terms that may have cancelled.
    """
    if not same_type(value, expected) or not isinstance(value, torch.Tensor | float):
        return False
    if as_tensor(truth).shape != as_tensor(expected).shape:
        return False
    if not is_inexact(expected):
        return bool(((value == expected) | (value == truth)).all())
    allowed = _ERROR_MULTIPLE * magnitude(differences(expected, truth))
    allowed += tolerance(expected) * max(magnitude(expected), scale)
    return bool((torch.minimum(differences(value, truth), differences(value, expected)) <= allowed).all())
