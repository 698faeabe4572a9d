"""Operators that have no kernel, spelled with ones that do. PyTorch traces these in place of the operator."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload

aten = torch.ops.aten
Function = TypeVar("Function", bound=Callable[..., Any])

# Each applies only where the backend has no kernel. One that returns NotImplemented leaves its call as it is.
REWRITES: dict[OpOverload, Callable[..., Any]] = {}


def rewrite(*ops: OpOverload) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        REWRITES.update(dict.fromkeys(ops, function))
        return function

    return register


@rewrite(aten.split_with_sizes.default)
def _split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    parts, start = [], 0
    for size in sizes:
        parts.append(x.narrow(dim, start, size))
        start += size
    return parts
