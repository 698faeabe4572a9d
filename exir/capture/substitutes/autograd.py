"""Gradients that a model takes within `forward`, with autograd or `torch.func`.

torch.export records operators before autograd sees them, and so misses what they save for it. Wherever autograd is at
work, they go into the same graph from beneath it.
"""

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch._dynamo import _trace_wrapped_higher_order_op
from torch._subclasses import meta_utils
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, disable_proxy_modes_tracing, get_proxy_mode
from torch.nn.attention import SDPBackend, sdpa_kernel

from rushlight.exir.capture.gradients import NEVER_DECOMPOSED
from rushlight.exir.capture.refusals import UntraceableError
from rushlight.exir.passes.backward import TRAINING_REWRITES

_RECORDED = "_side_effectful_need_to_be_preserved_pre_dispatch"
_DIFFERENTIATE = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


def recording_for(function: object) -> contextlib.AbstractContextManager[None]:
    is_active = torch.is_grad_enabled() or torch._C._are_functorch_transforms_active() or function in _DIFFERENTIATE
    return _beneath() if is_active and getattr(get_proxy_mode(), "pre_dispatch", False) else contextlib.nullcontext()


@contextlib.contextmanager
def _beneath() -> Iterator[None]:
    table = TRAINING_REWRITES | {op: decomposition_table[op] for op in NEVER_DECOMPOSED}
    with (
        disable_proxy_modes_tracing() as above,
        ProxyTorchDispatchMode(above.tracer, above.tracing_mode, False, True, False, table),
        # Fused attention has a backward operator that nothing decomposes.
        sdpa_kernel(SDPBackend.MATH),
    ):
        yield


def _is_bookkeeping() -> bool:
    """Torch reads the gradients that training left when it fakes a parameter, and in `Module.to`."""
    return any(
        frame.f_globals is vars(meta_utils) or frame.f_code is torch.nn.Module._apply.__code__
        for frame, _ in traceback.walk_stack(None)
    )


def gradient_of(tensor: torch.Tensor) -> Any:
    """For `Tensor.grad`."""
    if isinstance(tensor, torch.nn.Parameter) and tensor.grad is not None and not _is_bookkeeping():
        raise UntraceableError("a parameter's .grad adds up from run to run, which a file can't: use autograd.grad")
    return NotImplemented


def _index(x: torch.Tensor, indices: list[torch.Tensor]) -> Any:
    return torch.ops.aten.index(x, indices) if indices else x


@contextlib.contextmanager
def following_autograd() -> Iterator[None]:
    original = vars(torch.autograd.Function)["apply"]

    def apply(function: type, *args: Any, **kwargs: Any) -> Any:
        with recording_for(function):
            return original.__get__(None, function)(*args, **kwargs)

    def remove_batch_dim(*args: Any) -> Any:
        with recording_for(remove_batch_dim):
            return torch._C._functorch._remove_batch_dim(*args)

    recorded = getattr(proxy_tensor, _RECORDED)
    without_grad_mode = [function for function in recorded if function is not torch._C._set_grad_enabled]
    with (
        # If the graph enabled gradients, decomposing it would add a backward pass.
        mock.patch.object(proxy_tensor, _RECORDED, without_grad_mode),
        # No mode sees the call of an `autograd.Function`.
        mock.patch.object(torch.autograd.Function, "apply", classmethod(apply)),
        # Nor the end of a `vmap`, which may permute or expand its result.
        mock.patch.object(torch._functorch.predispatch, "_remove_batch_dim_impl", remove_batch_dim),
        # Masks that are built by `vmap` index with this, which would be recorded whole, on batched tensors.
        mock.patch.object(_trace_wrapped_higher_order_op, "mod_index", _index),
        # Beneath the transforms of `torch.func` there are only plain operators, so those must not be recorded too.
        mock.patch.object(torch._export.utils, "_maybe_find_pre_dispatch_tf_mode_for_export", lambda: None),
    ):
        yield
