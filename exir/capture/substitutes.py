"""Functions that torch traces badly, and what is traced in their place."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rushlight.exir.capture import recurrent


def _masked_select(input: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    # Torch bounds the result by the input's size before broadcasting.
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def _weight_norm(v: torch.Tensor, g: torch.Tensor, dim: int = 0) -> torch.Tensor:
    # The fused form has a backward operator that nothing decomposes.
    return v * (g / torch.norm_except_dim(v, 2, dim))


# One that returns NotImplemented leaves the call to torch.
_SUBSTITUTES: dict[object, Callable[..., Any]] = {
    torch._weight_norm: _weight_norm,
    torch.masked_select: _masked_select,
    torch.Tensor.masked_select: _masked_select,
    **{function: functools.partial(recurrent.as_loop, cell) for function, cell in recurrent.CELLS.items()},
}


class Substitutes(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = _SUBSTITUTES[function](*args, **kwargs) if function in _SUBSTITUTES else NotImplemented
        return function(*args, **kwargs) if result is NotImplemented else result
