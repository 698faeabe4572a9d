"""Rewrites for the operators that only a training graph has."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from rushlight.exir.ir.nodes import aten


def _memory_order(x: Tensor) -> tuple[list[int], list[int]]:
    """The axes from outermost to innermost, and the permutation that puts them back."""
    order = list(torch.empty_like(x).dim_order())
    return order, sorted(range(x.ndim), key=order.__getitem__)


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws its mask in the order of memory, and the kernel in that of the axes."""
    order, back = _memory_order(x)
    if order == sorted(order):
        return NotImplemented
    return tuple(result.permute(back) for result in aten.native_dropout(x.permute(order).contiguous(), p, train))


def _bernoulli(x: Tensor, p: float = 0.5, *, generator: object = None) -> Any:
    """These are the draws that PyTorch makes."""
    if generator:
        return NotImplemented
    order, back = _memory_order(x)
    return (torch.rand(x.permute(order).shape, dtype=torch.float64) < p).to(x.dtype).permute(back)


def _adaptive_max_pool_backward(gradient: Tensor, x: Tensor, indices: Tensor, axes: int) -> Tensor:
    flat = torch.zeros_like(x).flatten(-axes)
    return flat.scatter_add(-1, indices.flatten(-axes), gradient.flatten(-axes)).view(x.shape)


def _replication_pad_backward(gradient: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    for count, before in enumerate(padding[::2], 1):
        axis = x.ndim - count
        sources = (torch.arange(gradient.shape[axis]) - before).clamp(0, x.shape[axis] - 1)
        sums = gradient.new_zeros([*gradient.shape[:axis], *x.shape[axis:]])
        gradient = aten.index_put(sums, [*[None] * axis, sources], gradient, True)
    return gradient


TRAINING_REWRITES: dict[OpOverload, Callable[..., Any]] = {
    aten.adaptive_max_pool2d_backward.default: functools.partial(_adaptive_max_pool_backward, axes=2),
    aten.adaptive_max_pool3d_backward.default: functools.partial(_adaptive_max_pool_backward, axes=3),
    aten.native_dropout.default: _dropout,
    aten.bernoulli.p: _bernoulli,
    aten.replication_pad1d_backward.default: _replication_pad_backward,
    aten.replication_pad2d_backward.default: _replication_pad_backward,
    aten.replication_pad3d_backward.default: _replication_pad_backward,
}
