"""Operators that pick, place or pool elements by position."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from rushlight.exir.passes.decompositions.table import aten, rewrite


@rewrite(aten.split_with_sizes.default)
def _split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    parts, start = [], 0
    for size in sizes:
        parts.append(x.narrow(dim, start, size))
        start += size
    return parts


@rewrite(aten.take.default)
def _take(x: Tensor, index: Tensor) -> Tensor:
    return x.flatten()[index.flatten()].view(index.shape)


@rewrite(aten.put.default)
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


def _never_negative(index: Tensor, x: Tensor, dim: int) -> Tensor:
    """The same indices, after a look-up that fails on a negative one, which `index_put` would count from the end."""
    zeros = (index.flatten()[:1].sum() * 0).expand(x.shape[dim] if x.ndim else 1)
    return index + zeros.index_select(0, index.flatten()).view(index.shape)


@rewrite(aten.index_add.default)
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Any:
    return decomposition_table[aten.index_add.default](x, dim, _never_negative(index, x, dim), source, alpha=alpha)


@rewrite(aten.index_copy.default)
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return decomposition_table[aten.index_copy.default](x, dim, _never_negative(index, x, dim), source)


def _is_all_its_storage(x: Tensor) -> bool:
    return x.is_contiguous() and x.storage_offset() == 0


@rewrite(aten.as_strided_scatter.default)
def _as_strided_scatter(
    x: Tensor, source: Tensor, size: list[int], stride: list[int], storage_offset: int | None = None
) -> Any:
    if not _is_all_its_storage(x):
        return NotImplemented
    offsets = torch.full((), storage_offset or 0)
    for count, step in zip(size, stride, strict=True):
        offsets = offsets.unsqueeze(-1) + torch.arange(count) * step
    return _put(x, offsets, source)


@rewrite(aten.resize.default)
def _resize(x: Tensor, size: list[int], *, memory_format: torch.memory_format | None = None) -> Any:
    # Any elements that it gained would be undefined.
    if (
        not _is_all_its_storage(x)
        or math.prod(size) > x.numel()
        or memory_format not in (None, torch.contiguous_format)
    ):
        return NotImplemented
    return x.flatten()[: math.prod(size)].view(size).clone()


@rewrite(aten.resize_as.default)
def _resize_as(x: Tensor, template: Tensor, *, memory_format: torch.memory_format | None = None) -> Any:
    return _resize(x, list(template.shape), memory_format=memory_format)


def _spread(index: Tensor, like: Tensor, axis: int) -> Tensor:
    """Has an index whose last axis stands for `axis` of `like` run along the later axes too."""
    return index.reshape(*index.shape, *[1] * (like.ndim - 1 - axis)).expand(like.shape)


@rewrite(aten.index_reduce.default)
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    source = torch.atleast_1d(source)
    places = _spread(index.flatten().long(), source, dim % source.ndim)
    return x.scatter_reduce(dim, places, source, reduce, include_self=include_self)


def _segment_of(starts: Tensor, count: int) -> Tensor:
    """For each of `count` positions, the last segment that starts there or before; -1 if none does."""
    positions = torch.arange(count).expand(*starts.shape[:-1], count)
    return torch.searchsorted(starts.long(), positions.contiguous(), right=True) - 1


@rewrite(aten.segment_reduce.default)
def _segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Any:
    if offsets is None and lengths is not None:
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    if offsets is None:
        return NotImplemented
    axis %= data.ndim
    segments = offsets.shape[-1] - 1
    # Elements before the first segment or after the last go to two more, which are then cut off.
    places = _spread(_segment_of(offsets, data.shape[axis]) + 1, data, axis)
    start = {"max": -math.inf, "min": math.inf, "prod": 1}.get(reduce, 0) if initial is None else initial
    totals = data.new_full([*data.shape[:axis], segments + 2, *data.shape[axis + 1 :]], start)
    how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    totals = totals.scatter_reduce(axis, places, data, how).narrow(axis, 1, segments)
    if reduce != "mean":
        return totals.contiguous()
    return totals / _spread(offsets.diff().clamp(min=int(initial is not None)), totals, axis)


BAG_OPERATORS = (aten._embedding_bag.default, aten._embedding_bag_forward_only.default)


@rewrite(*BAG_OPERATORS)
def pool_bags(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
    *,
    pool: Callable[..., Any] = lambda *_: NotImplemented,
) -> tuple[Tensor, ...]:
    """`pool` is a backend's own way. The last three results only serve the gradient, which has no kernel."""
    # The last offset should be the number of indices. Where it is less, only PyTorch's plain sums and means heed it.
    if include_last_offset and (mode == 2 or padding_idx >= 0):
        offsets, include_last_offset = offsets[:-1], False
    bags = offsets.shape[0] - include_last_offset
    rows = torch.nn.functional.embedding(indices, weight)
    bag_of = _segment_of(offsets, indices.shape[0])
    options = ["sum", "mean", "max"][mode], per_sample_weights, include_last_offset, padding_idx
    if (pooled := pool(rows, indices, offsets, *options)) is NotImplemented:
        steps = torch.cat([offsets, offsets.new_full([1], indices.shape[0])]).diff()
        is_ordered = (steps >= 0) & ((offsets == 0) | (torch.arange(offsets.shape[0]) > 0))
        aten._assert_async.msg(is_ordered.all(), "offsets must rise from 0 to at most the number of indices")
        if per_sample_weights is not None:
            rows = rows * per_sample_weights.unsqueeze(1)
        # Padding goes to one more bag, which is then cut off.
        places = _spread(torch.where(indices == padding_idx, bags, bag_of), rows, 0)
        pooled = weight.new_zeros(bags + 1, weight.shape[1])
        pooled = pooled.scatter_reduce(0, places, rows, ["sum", "mean", "amax"][mode], include_self=False)[:bags]
    return pooled, bag_of, offsets.new_zeros(bags), offsets.new_zeros(bags)


@rewrite(aten.embedding_renorm.default)
def _embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = weight[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    return weight.index_put(
        [indices.flatten()], torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )


@rewrite(aten.nonzero_static.default)
def _nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    # The nth element that is not zero is where their running count reaches n.
    places = torch.searchsorted((x != 0).flatten().cumsum(0), torch.arange(1, size + 1)).unsqueeze(1)
    coordinates = [places // max(math.prod(x.shape[axis + 1 :]), 1) % max(side, 1) for axis, side in enumerate(x.shape)]
    return torch.where(places < x.numel(), torch.cat([places[:, :0], *coordinates], 1), fill_value)
