"""Rounding to the levels of an integer type, in floats. Each also says which elements were within range."""

from typing import Any

import torch
from torch import Tensor

from rushlight.exir.passes.decompositions.table import REWRITES, aten, rewrite


def _snap(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, by_channel: bool = False) -> tuple[Tensor, ...]:
    # PyTorch multiplies by a reciprocal in float32, which decides ties, and takes NaN for the lowest level.
    wide = torch.promote_types(x.dtype, torch.float32)
    steps = x.to(wide) * (1 / scale.float())
    levels = (steps + zero).round() if by_channel and zero.is_floating_point() else steps.round() + zero
    kept = torch.where(levels >= low, levels.clamp(max=high), low)
    return ((kept - zero).to(wide if by_channel else torch.float32) * scale.float()).to(x.dtype), kept == levels


@rewrite(aten.fake_quantize_per_tensor_affine_cachemask.default)
def _by_numbers(x: Tensor, scale: float, zero: int, low: int, high: int) -> tuple[Tensor, ...]:
    return _snap(x, torch.full((), scale), torch.full((), zero), low, high)


@rewrite(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def _by_tensors(x: Tensor, scale: Tensor, zero: Tensor, is_on: Tensor, low: int, high: int) -> tuple[Tensor, ...]:
    snapped, inside = _snap(x, scale.reshape(()), zero.reshape(()), low, high)
    is_off = is_on.reshape(()) == 0
    return torch.where(is_off, x, snapped), inside | is_off


@rewrite(aten.fake_quantize_per_channel_affine_cachemask.default)
def _by_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> tuple[Tensor, ...]:
    sizes = [-1] + [1] * (x.ndim - 1 - axis % x.ndim)
    return _snap(x, scale.view(sizes), zero.view(sizes), low, high, by_channel=True)


@rewrite(aten.fake_quantize_per_channel_affine.default)
def _per_channel(*args: Any) -> Tensor:
    return _by_channel(*args)[0]


@rewrite(aten.fake_quantize_per_tensor_affine.tensor_qparams)
def _per_tensor(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> Tensor:
    return _snap(x, scale.reshape(()), zero.reshape(()), low, high)[0]


@rewrite(aten._fake_quantize_learnable_per_tensor_affine.default)
def _learned_per_tensor(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, _: float = 1) -> Tensor:
    return _per_tensor(x, scale[0], zero[0].round().clamp(low, high), low, high)


@rewrite(aten._fake_quantize_learnable_per_channel_affine.default)
def _learned_per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, _: float = 1
) -> Tensor:
    return _per_channel(x, scale, zero.round().clamp(low, high).int(), axis, low, high)


# Torch can't trace these with dynamic sizes, for it has no kernels that give only the shapes of their results.
_library = torch.library.Library("aten", "IMPL", "Meta")
for _op, _rewrite in list(REWRITES.items()):
    if (
        _rewrite.__module__ == __name__
        and not _op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
        and not _op.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta)
    ):
        _library.impl(_op, _rewrite)
