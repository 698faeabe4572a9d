"""Holds each constant that passes make once, however many methods have it."""

import contextlib
import contextvars
import weakref
from collections.abc import Iterator, MutableMapping

import torch
from torch import Tensor

from rushlight.exir.ir.deferred import Deferred
from rushlight.exir.ir.nodes import tensor_key

_BYTES_SAMPLED = 256

_pool: contextvars.ContextVar[MutableMapping[object, Tensor]] = contextvars.ContextVar("pool")


@contextlib.contextmanager
def sharing_constants() -> Iterator[None]:
    """Within this, equal constants get the same memory, so a weight that several methods pack is held once."""
    token = _pool.set(weakref.WeakValueDictionary())
    try:
        yield
    finally:
        _pool.reset(token)


def shared(tensor: Tensor) -> Tensor:
    """The tensor, or another object for the memory of an equal one. Passes take one object for one weight."""
    if isinstance(tensor, Deferred):
        return Deferred(*map(shared, tensor.parts))
    pool = _pool.get(None)
    if pool is None or (content := _in_memory(tensor)) is None:
        return tensor
    sample = bytes(content[:: len(content) // _BYTES_SAMPLED | 1].tolist())
    first = pool.setdefault((tensor.dtype, tensor.shape, tensor.stride(), sample), tensor)
    if tensor_key(first) == tensor_key(tensor):
        return tensor
    known = _in_memory(first)
    return first.detach() if known is not None and torch.equal(known, content) else tensor


def flat_bytes(tensor: Tensor) -> Tensor:
    """A view of a contiguous tensor. An axis of one element may have any stride, which `view` would refuse."""
    return tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint8)


def in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def _in_memory(tensor: Tensor) -> Tensor | None:
    if not tensor.numel() or tensor.is_conj() or tensor.is_neg():
        return None
    ordered = in_memory_order(tensor)
    return flat_bytes(ordered) if ordered.is_contiguous() else None
