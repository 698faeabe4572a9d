"""Tensors whose pages take no memory while they are zero, as most of a key-value cache is throughout an export."""

import contextlib
import math
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

from rushlight.exir.ir.constants import flat_bytes

# A smaller tensor is not worth a mapping of its own.
_FEWEST_BYTES = 2**18


def zeros(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size < _FEWEST_BYTES:
        return torch.zeros(shape, dtype=dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # The kernel has no huge pages.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    storage, like = torch.frombuffer(pages, dtype=dtype).untyped_storage(), torch.empty(shape, device="meta")
    # Not a view, which tracing would take for a part of another tensor.
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape, like.stride())


def copy_of(tensor: Tensor) -> Tensor:
    """As `clone`, with no gradient."""
    tensor = tensor.detach()
    if tensor.nbytes < _FEWEST_BYTES or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return tensor.clone()
    source, whole = flat_bytes(tensor), tensor.nbytes - tensor.nbytes % mmap.PAGESIZE
    pages = source[:whole].view(-1, mmap.PAGESIZE)
    used = pages.amax(1).nonzero()[:, 0]
    if 2 * len(used) > len(pages):
        return tensor.clone()
    copy = zeros(tensor.shape, tensor.dtype)
    flat_bytes(copy)[:whole].view_as(pages)[used] = pages[used]
    flat_bytes(copy)[whole:] = source[whole:]
    return copy
