"""Element-wise functions and products."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from rushlight.exir.passes.decompositions.table import aten, rewrite


def _inexact(x: Tensor) -> Tensor:
    return x if x.is_floating_point() or x.is_complex() else x.float()


# PyTorch only marks these two results, and applies the mark when they are read.
rewrite(aten._conj.default, aten.conj_physical.default)(aten._conj_physical.default)
rewrite(aten._neg_view.default)(torch.neg)


@rewrite(aten.copysign.Scalar)
def _copysign(x: Tensor, sign: float) -> Tensor:
    return math.copysign(1, sign) * _inexact(x).abs()


@rewrite(aten.polar.default)
def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


# Releases of PyTorch differ on this.
_MINUS_ZERO_HAS_AN_ANGLE = bool(torch.tensor(-0.0, device="cpu").angle())


@rewrite(aten.angle.default)
def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    x = _inexact(x)
    is_negative = (x < 0) | (1 / x < 0) if _MINUS_ZERO_HAS_AN_ANGLE else x < 0
    return torch.where(x.isnan(), x, is_negative.to(x.dtype) * math.pi)


@rewrite(aten.round.decimals)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    wide, scale = x.to(torch.promote_types(x.dtype, torch.float32)), 10.0 ** abs(decimals)
    return ((wide / scale).round() * scale if decimals < 0 else (wide * scale).round() / scale).to(x.dtype)


def _ignoring_nan(choose: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a.isnan(), b, torch.where(b.isnan(), a, choose(a, b)))


rewrite(aten.fmax.default)(functools.partial(_ignoring_nan, torch.maximum))
rewrite(aten.fmin.default)(functools.partial(_ignoring_nan, torch.minimum))


@rewrite(aten.frexp.Tensor)
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = x.double()
    # Scaled up, a denormal number has its exponent where the others do.
    tiny = wide.abs() < torch.finfo(torch.float64).tiny
    bits = torch.where(tiny, wide * 2.0**64, wide).view(torch.int64)
    excess = (bits >> 52 & 0x7FF) - 1022
    ordinary = wide.isfinite() & (wide != 0)
    mantissa = torch.where(ordinary, (bits - (excess << 52)).view(torch.float64), wide)
    return mantissa.to(x.dtype), ((excess - 64 * tiny) * ordinary).int()


rewrite(aten.__lshift__.Tensor, aten.__lshift__.Scalar)(torch.bitwise_left_shift)
rewrite(aten.__rshift__.Tensor, aten.__rshift__.Scalar)(torch.bitwise_right_shift)


@rewrite(aten.addbmm.default)
def _addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@rewrite(aten._trilinear.default)
def _trilinear(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    lacks_a: list[int],
    lacks_b: list[int],
    lacks_c: list[int],
    summed: list[int],
    unroll_dim: int = 1,
) -> Tensor:
    rank = a.ndim + len(lacks_a)
    labels = [
        [axis for axis in range(rank) if axis not in absent and axis - rank not in absent]
        for absent in (lacks_a, lacks_b, lacks_c, summed)
    ]
    return torch.einsum(a, labels[0], b, labels[1], c, labels[2], labels[3])
