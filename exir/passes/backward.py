"""Rewrites for the operators that only a training graph has."""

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


def _bernoulli(x: Tensor, p: float = 0.5, *, generator: None = None) -> Tensor:
    """These are the draws that PyTorch makes."""
    order, back = _memory_order(x)
    return (torch.rand(x.permute(order).shape, dtype=torch.float64) < p).to(x.dtype).permute(back)


TRAINING_REWRITES: dict[OpOverload, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.bernoulli.p: _bernoulli,
}
