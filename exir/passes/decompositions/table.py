"""The table that the other modules here add to."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

aten: Any = torch.ops.aten
Function = TypeVar("Function", bound=Callable[..., Any])

# Each applies only where the backend has no kernel. One that returns NotImplemented leaves its call as it is.
REWRITES: dict[OpOverload, Callable[..., Any]] = {}


def rewrite(*ops: OpOverload) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        REWRITES.update(dict.fromkeys(ops, function))
        return function

    return register
