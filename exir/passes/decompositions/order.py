"""Order statistics and distinct elements, by sorting."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.passes.decompositions.table import aten, rewrite

Chosen = tuple[Tensor, Tensor]


def _choose(rank_in: Callable[[Tensor], Tensor], x: Tensor, dim: int = -1, keepdim: bool = False) -> Chosen:
    """`rank_in` gets sorted rows, in which NaN is last, and says which place of each to take."""
    ordered, positions = torch.atleast_1d(x).movedim(dim, -1).sort(stable=True)
    rank = rank_in(ordered)
    values, indices = (item.gather(-1, rank) for item in (ordered, positions))
    return (
        (values.movedim(-1, dim), indices.movedim(-1, dim)) if keepdim and x.ndim else (values[..., 0], indices[..., 0])
    )


def _count_numbers(ordered: Tensor) -> Tensor:
    return (~ordered.isnan()).sum(-1, keepdim=True)


def _median_rank(ordered: Tensor) -> Tensor:
    numbers, length = _count_numbers(ordered), ordered.shape[-1]
    return torch.where(numbers < length, numbers, (numbers - 1) // 2)  # The first NaN, if there is one.


def _nanmedian_rank(ordered: Tensor) -> Tensor:
    numbers = _count_numbers(ordered)
    return (torch.where(numbers > 0, numbers, ordered.shape[-1]) - 1) // 2


def _mode_rank(ordered: Tensor) -> Tensor:
    """The end of the first of the longest runs."""
    places = torch.arange(ordered.shape[-1])
    run_starts = (places * (ordered != ordered.roll(1, -1))).cummax(-1).values
    return (places - run_starts).argmax(-1, keepdim=True)


def _of_all(rank_in: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return _choose(rank_in, x.flatten())[0] if x.numel() else x.new_full((), torch.nan)


rewrite(aten.median.dim)(functools.partial(_choose, _median_rank))
rewrite(aten.median.default)(functools.partial(_of_all, _median_rank))
rewrite(aten.nanmedian.dim)(functools.partial(_choose, _nanmedian_rank))
rewrite(aten.nanmedian.default)(functools.partial(_of_all, _nanmedian_rank))
rewrite(aten.mode.default)(functools.partial(_choose, _mode_rank))


@rewrite(aten.kthvalue.default)
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Chosen:
    return _choose(lambda ordered: torch.full([*ordered.shape[:-1], 1], k - 1), x, dim, keepdim)


@rewrite(aten.searchsorted.Scalar)
def _searchsorted(sequence: Tensor, number: float, **options: Any) -> Tensor:
    return torch.searchsorted(
        sequence, torch.scalar_tensor(number, dtype=torch.result_type(sequence, number)), **options
    )


@rewrite(aten.bucketize.Scalar)
def _bucketize(number: float, boundaries: Tensor, **options: Any) -> Tensor:
    return _searchsorted(boundaries, number, **options)


def _runs(items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along the first axis: the first item of each run of equals, the run of each item, and the runs' lengths."""
    count = items.shape[0]
    differs = (items != items.roll(1, 0)).unsqueeze(-1).flatten(1).any(1) | (torch.arange(count) == 0)
    starts = differs.nonzero()[:, 0]
    run_of = differs.cumsum(0) - 1
    return (
        items.index_select(0, starts),
        run_of,
        torch.zeros_like(starts).scatter_add(0, run_of, torch.ones_like(run_of)),
    )


def _as_asked(distinct: Tensor, inverse: Tensor, counts: Tensor, wants_inverse: bool, wants_counts: bool) -> Any:
    nothing = torch.zeros(0, dtype=torch.int64)
    return distinct, inverse if wants_inverse else nothing, counts if wants_counts else nothing


@rewrite(aten.unique_consecutive.default)
def _unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if dim is None:
        distinct, inverse, counts = _runs(x.flatten())
        return _as_asked(distinct, inverse.view(x.shape), counts, return_inverse, return_counts)
    distinct, inverse, counts = _runs(x.movedim(dim, 0))
    return distinct.movedim(0, dim), inverse, counts


@rewrite(aten._unique2.default)
def _unique(x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    ordered, positions = x.flatten().sort(stable=True)
    distinct, run_of, counts = _runs(ordered)
    inverse = run_of.scatter(0, positions, run_of).view(x.shape)
    return _as_asked(distinct, inverse, counts, return_inverse or return_counts, return_counts)


# Slices are put in order by one sort for each of their elements.
_MOST_SORTS = 64


@rewrite(aten.unique_dim.default)
def _unique_slices(
    x: Tensor, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    slices = x.movedim(dim, 0)
    keys = slices.unsqueeze(-1).flatten(1)
    if not isinstance(keys.shape[1], int) or keys.shape[1] > _MOST_SORTS:
        return NotImplemented
    positions = torch.arange(keys.shape[0])
    for column in reversed(range(keys.shape[1])):
        positions = positions[keys[positions, column].sort(stable=True).indices]
    distinct, run_of, counts = _runs(slices[positions])
    return distinct.movedim(0, dim), run_of.scatter(0, positions, run_of), counts
