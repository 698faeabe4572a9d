"""Histograms."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rushlight.exir.passes.decompositions.table import aten, rewrite


def _ends(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """Those of the data, unless they are given. Equal ends move apart by `margin`."""
    if given is None and x.numel():
        low, high = x.min(), x.max()
    else:
        low, high = (x.new_full((), end) for end in given or (0, 1))
    widening = (low == high) * margin
    return low - widening, high + widening


@rewrite(aten.histc.default)
def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = x.flatten()
    low, high = _ends(x, None if min == max and x.numel() else (min, max), 1)
    inside = (x >= low) & (x <= high)
    places = torch.where(inside, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return torch.zeros(bins, dtype=torch.int64).scatter_add(0, places, inside.long()).to(x.dtype)


def evenly_spaced(start: Tensor, end: Tensor, count: int) -> Tensor:
    """In float64. As in torch.linspace, each half counts from its own end, with one rounding."""
    step: Tensor = (end - start) / torch.sym_max(count - 1, 1)
    places = torch.arange(count)
    is_early = places < torch.sym_max(count // 2, 1)
    steps = torch.where(is_early, places, places - (count - 1))
    return torch.where(is_early, start, end).double() + step.double() * steps


def _even_edges(x: Tensor, bins: int, ends: Sequence[float] | None) -> Tensor:
    return evenly_spaced(*_ends(x, ends, 0.5), bins + 1).to(x.dtype)


@rewrite(aten._histogramdd_bin_edges.default)
def _bin_edges(x: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **_: object) -> list[Tensor]:
    return [_even_edges(x[..., i], count, range and range[2 * i : 2 * i + 2]) for i, count in enumerate(bins)]


@rewrite(aten._histogramdd_from_bin_tensors.default)
def _count_in_bins(x: Tensor, bins: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False) -> Tensor:
    points = x.reshape(-1, len(bins))
    weights = torch.ones_like(points[:, 0]) if weight is None else weight.flatten()
    places = torch.zeros(points.shape[0], dtype=torch.int64)
    volumes = x.new_ones(())
    for coordinates, edges in zip(points.unbind(1), bins, strict=True):
        count = edges.shape[0] - 1
        weights = torch.where((coordinates >= edges[0]) & (coordinates <= edges[-1]), weights, 0)
        places = places * count + (torch.bucketize(coordinates, edges, right=True) - 1).clamp(0, count - 1)
        volumes = volumes.unsqueeze(-1) * edges.diff()
    totals = x.new_zeros(math.prod(volumes.shape)).scatter_add(0, places, weights).view(volumes.shape)
    return totals / totals.sum() / volumes if density else totals


@rewrite(aten._histogramdd_from_bin_cts.default)
def _count_in_even_bins(
    x: Tensor,
    bins: Sequence[int],
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Tensor:
    return _count_in_bins(x, _bin_edges(x, bins, range=range), weight=weight, density=density)


@rewrite(aten.histogram.bin_ct, aten.histogram.bins_tensor)
def _histogram(
    x: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    edges = bins.clone() if isinstance(bins, Tensor) else _even_edges(x, bins, range)
    return _count_in_bins(x, [edges], weight=weight, density=density), edges
