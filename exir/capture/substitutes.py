"""Functions that torch traces badly, and what is traced in their place."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rushlight.exir.capture import numerics, recurrent, sparse, transforms, unfreezing, vision  # noqa: F401
from rushlight.exir.capture.carry import can_hold
from rushlight.exir.capture.libraries import substituting_functions
from rushlight.exir.capture.observers import settle_observers


def _masked_select(input: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    # Torch bounds the result by the input's size before broadcasting.
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def _weight_norm(v: torch.Tensor, g: torch.Tensor, dim: int = 0) -> torch.Tensor:
    # The fused form has a backward operator that nothing decomposes.
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _set_data(tensor: torch.Tensor, value: torch.Tensor) -> Any:
    # Torch records nothing of `tensor.data = value`.
    if not can_hold(tensor, value):
        return NotImplemented
    tensor.detach().copy_(value.detach())
    return None


# One that returns NotImplemented leaves the call to torch.
_SUBSTITUTES: dict[object, Callable[..., Any]] = {
    torch.Tensor.data.__get__: torch.Tensor.detach,  # type: ignore[attr-defined]
    torch.Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    # A profiler's range, as in nn.DataParallel, would stay in a training graph.
    torch.ops.profiler._record_function_enter_new: lambda *_: object(),
    torch.ops.profiler._record_function_exit._RecordFunction: lambda _: None,
    **unfreezing.SUBSTITUTES,
    torch._is_all_true: torch.all,
    torch._is_any_true: torch.any,
    torch._weight_norm: _weight_norm,
    torch.masked_select: _masked_select,
    torch.Tensor.masked_select: _masked_select,
    **{getattr(torch, cell): functools.partial(recurrent.substitute, cell) for cell in recurrent.CELLS},
    **numerics.SUBSTITUTES,
    **sparse.SUBSTITUTES,
}


@contextlib.contextmanager
def substituting_parts(model: torch.nn.Module) -> Iterator[None]:
    """Those that are no calls of torch's. Enter this within `with_private_state`."""
    sparse.put_in_stand_ins(model)
    settle_observers(model)
    with substituting_functions():
        yield


class Substitutes(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        substitute = _SUBSTITUTES.get(function) or vision.operator_substitute(function)
        result = NotImplemented if substitute is None else substitute(*args, **kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result
