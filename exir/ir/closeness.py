"""How far apart two values of one type are."""

import math
from collections.abc import Callable
from typing import Any

import torch

from rushlight.outliers import ordinary_magnitude, unfilled_magnitude

# Kernels for 16-bit types compute in float32, so that each rounds only once.
_ROUNDINGS = 128
_ROUNDINGS_IN_16_BITS = 4
# How many times eager's own error ours may be.
_ERROR_MULTIPLE = 16
# Elements that are this many times larger than all others stand apart, as a mask of -1e4 does.
_APART = 256
# For normal numbers, this many times the lower quartile is about the largest.
_QUARTILES = 16
_SAMPLE = 4096
_PEER_OCTAVES = 3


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
    """What rounding may add up to in this dtype, as a share of the scale."""
    limits = torch.finfo(as_tensor(value).dtype)
    return limits.eps * (_ROUNDINGS if limits.bits >= 32 else _ROUNDINGS_IN_16_BITS)


def _sizes(value: Any) -> torch.Tensor:
    return _as_real(value).abs().nan_to_num(0, 0)


def _ordinary_sizes(value: Any) -> torch.Tensor:
    """Of the elements that are finite and not zero, and neither fill a mask nor stand apart."""
    sizes = _sizes(value).flatten()
    sizes = sizes[(sizes > 0) & (sizes <= unfilled_magnitude(sizes.numpy()))]
    while sizes.numel():
        top = sizes.max()
        rest = sizes[sizes < top / _QUARTILES]
        if not rest.numel() or rest.max() > top / _APART:
            break
        sizes = rest
    return sizes


def typical_scale(value: Any) -> float:
    """About the largest element, but no larger for a mask, or for some elements that are in other units."""
    sizes = _ordinary_sizes(value)
    if not sizes.numel():
        return 0.0
    sizes = sizes[sizes <= ordinary_magnitude(sizes.numpy())]
    sample = sizes[:: sizes.numel() // _SAMPLE | 1]
    return min(float(sizes.max()), _QUARTILES * float(sample.quantile(0.25, interpolation="higher")))


def operator_scale(value: Any) -> float:
    """One operator may spread the rounding of its largest result over all others, so only masks are left out."""
    return max(magnitude(_ordinary_sizes(value)), min(magnitude(value), 1))


def is_near(value: Any, expected: Any, slack: float = 1, scale: Callable[[Any], float] = typical_scale) -> bool:
    """Each element may be off by some roundings of itself, or of the tensor's scale if that is larger."""
    if not same_type(value, expected):
        return False
    if torch.equal(value, expected) if isinstance(expected, torch.Tensor) else value == expected:
        return True
    return is_inexact(expected) and is_within(value, expected, slack * tolerance(expected), scale)


def is_within(value: Any, expected: Any, share: float, scale: Callable[[Any], float]) -> bool:
    value, expected = _as_real(value), _as_real(expected)
    differs = value != expected
    gaps = differences(value[differs], expected[differs])
    return bool((gaps <= share * _sizes(expected[differs]).clamp_min(scale(expected))).all())


def is_as_accurate(value: Any, expected: Any, truth: Any, scale: Callable[[Any], float] = typical_scale) -> bool:
    """Whether `value` is about as near to `truth`, which was computed in float64, as `expected` is."""
    if not same_type(value, expected) or not isinstance(value, torch.Tensor | float):
        return False
    if as_tensor(truth).shape != as_tensor(expected).shape:
        return False
    if not is_inexact(expected):
        return bool(((value == expected) | (value == truth)).all())
    scales = _sizes(expected).double().clamp_min(scale(expected)).flatten()
    errors = differences(expected, truth).double().nan_to_num(0, 0).flatten()
    allowed = _ERROR_MULTIPLE * _worst_among_peers(errors, scales) + tolerance(expected) * scales
    return bool((torch.minimum(differences(value, truth), differences(value, expected)).flatten() <= allowed).all())


def _worst_among_peers(errors: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """For each element, the worst error of those that are not far larger."""
    if not errors.numel():
        return errors
    octaves = scales.clamp_min(torch.finfo(scales.dtype).tiny).frexp().exponent.long()
    octaves -= octaves.min()
    worst = errors.new_zeros(int(octaves.max()) + _PEER_OCTAVES + 1).scatter_reduce(0, octaves, errors, "amax")
    return worst.cummax(0).values[octaves + _PEER_OCTAVES]
