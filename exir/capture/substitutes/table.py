"""Functions that torch traces badly, and what is traced in their place."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, track_tensor
from torch.overrides import TorchFunctionMode

from rushlight.exir.capture.carry import can_hold
from rushlight.exir.capture.substitutes import (  # noqa: F401
    arrays,
    autograd,
    checks,
    encoder,
    numerics,
    packed,
    recurrent,
    slices,
    sparse,
    torchscript,
    transforms,
    unfreezing,
    vision,
)
from rushlight.exir.capture.substitutes.libraries import instead_of, substituting_functions
from rushlight.exir.capture.substitutes.observers import settle_observers
from rushlight.exir.ir.nodes import aten


def _masked_select(input: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    # Torch bounds the result by the input's size before broadcasting.
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def _weight_norm(v: torch.Tensor, g: torch.Tensor, dim: int = 0) -> torch.Tensor:
    # The fused form has a backward operator that nothing decomposes.
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _is_temporary(tensor: torch.Tensor, tracer: Any) -> bool:
    """Whether this run has made it, so that it is no input and no state."""
    node = slot.proxy.node if (slot := get_proxy_slot(tensor, tracer, None)) else None
    while node is not None and isinstance(node.target, OpOverload) and node.target._schema.is_mutable:
        node = node.all_input_nodes[0]
    return node is not None and node.op == "call_function"


def _set_data(tensor: torch.Tensor, value: torch.Tensor) -> Any:
    # Torch records nothing of `tensor.data = value`.
    if (mode := get_proxy_mode()) and _is_temporary(tensor, mode.tracer):
        tensor.data = value = value.detach()
        track_tensor(tensor, get_proxy_slot(value, mode.tracer).proxy, constant=None, tracer=mode.tracer)
        return None
    if not can_hold(tensor, value):
        return NotImplemented
    tensor.detach().copy_(value.detach())
    return None


def _recurrent(cell: str, *args: Any, **kwargs: Any) -> Any:
    # The overload for packed sequences has their weights where the other has a flag.
    is_packed = not kwargs and not isinstance(args[3], bool)
    return (packed.layers if is_packed else recurrent.substitute)(cell, *args, **kwargs)


def _convolution(*args: Any) -> Any:
    # `torch.jit.trace` records this, with flags for cuDNN.
    return aten.convolution.default(*args[:9])


@instead_of("torch.nn", "Module._apply")
def _convert_weights(module: torch.nn.Module, fn: Callable[..., Any], recurse: bool = True) -> Any:
    # For `module.to(dtype)` torch would swap fake weights, even where they have that dtype already.
    weights = [*module.parameters(recurse), *module.buffers(recurse)]
    return module if all(fn(weight) is weight for weight in weights) else NotImplemented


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
    torch.ops.higher_order.print: lambda *_, **__: None,
    torch.Tensor.__deepcopy__: lambda x, _: x.detach().clone() if get_proxy_mode() else NotImplemented,
    torch._weight_norm: _weight_norm,
    torch.masked_select: _masked_select,
    torch.Tensor.masked_select: _masked_select,
    **{getattr(torch, cell): functools.partial(_recurrent, cell) for cell in recurrent.CELLS},
    torch._pack_padded_sequence: packed.pack,
    torch._pad_packed_sequence: packed.pad,
    torch._convolution: _convolution,
    torch._native_multi_head_attention: encoder.fused_attention,
    torch._transformer_encoder_layer_fwd: encoder.fused_layer,
    torch._assert: checks.assertion,
    torch.Tensor.__getitem__: slices.read,
    torch.Tensor.__setitem__: slices.write,
    torch.narrow: slices.narrow,
    torch.Tensor.narrow: slices.narrow,
    torch.Tensor.grad.__get__: autograd.gradient_of,  # type: ignore[union-attr]
    torch.Tensor.numpy: arrays.from_tensor,
    torch.tensor: functools.partial(arrays.to_tensor, copy=True),
    torch.as_tensor: arrays.to_tensor,
    torch.asarray: arrays.to_tensor,
    torch.Tensor.new_tensor: lambda x, data, dtype=None, **_: arrays.to_tensor(data, dtype or x.dtype, copy=True),
    **numerics.SUBSTITUTES,
    **sparse.SUBSTITUTES,
}


@contextlib.contextmanager
def substituting_parts(model: torch.nn.Module) -> Iterator[None]:
    """Those that are no calls of torch's. Enter this within `with_private_state`."""
    sparse.put_in_stand_ins(model)
    settle_observers(model)
    torchscript.wrap_parameters(model)
    with (
        substituting_functions(),
        arrays.following_numpy(model),
        autograd.following_autograd(),
        packed.with_known_batch(),
        torchscript.interpreting(),
    ):
        yield


def _call(substitute: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Torch takes more spellings than a Python function does. The others are left to it."""
    if kwargs:
        try:
            signature = inspect.signature(substitute)
            if "axis" in kwargs and "dim" in signature.parameters:
                kwargs = {"dim" if name == "axis" else name: value for name, value in kwargs.items()}
            signature.bind(*args, **kwargs)
        except TypeError:
            return NotImplemented
        except ValueError:  # One of torch's own shows no signature.
            pass
    return substitute(*args, **kwargs)


class Substitutes(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Torch compiles the bodies of control flow, and then traces what that gave.
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = arrays.unwrapped(args)
        substitute = _SUBSTITUTES.get(function) or vision.operator_substitute(function)
        with autograd.recording_for(function):
            result = NotImplemented if substitute is None else _call(substitute, args, kwargs)
            return function(*args, **kwargs) if result is NotImplemented else result
