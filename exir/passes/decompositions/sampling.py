"""Random operators, from uniform and normal numbers."""

import math
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.passes.decompositions.table import aten, rewrite


@rewrite(aten.rand_like.default)
def _rand_like(x: Tensor, *, dtype: torch.dtype | None = None, **_: object) -> Tensor:
    return torch.rand(x.shape, dtype=dtype or x.dtype)


@rewrite(aten.randn_like.default)
def _randn_like(x: Tensor, *, dtype: torch.dtype | None = None, **_: object) -> Tensor:
    return torch.randn(x.shape, dtype=dtype or x.dtype)


@rewrite(aten.randint_like.default, aten.randint_like.low_dtype)
def _randint_like(x: Tensor, *bounds: int, dtype: torch.dtype | None = None, **_: object) -> Tensor:
    return torch.randint(bounds[0] if len(bounds) == 2 else 0, bounds[-1], x.shape, dtype=dtype or x.dtype)


# The rest leave a call with a generator of its own alone, so that export refuses it.


@rewrite(aten.uniform.default)
def _uniform(x: Tensor, low: float = 0, high: float = 1, *, generator: object = None) -> Any:
    return NotImplemented if generator else _rand_like(x) * (high - low) + low


@rewrite(aten.normal_functional.default)
def _normal_like(x: Tensor, mean: float = 0, std: float = 1, *, generator: object = None) -> Any:
    return NotImplemented if generator else _randn_like(x) * std + mean


@rewrite(aten.normal.Tensor_Tensor, aten.normal.Tensor_float, aten.normal.float_Tensor)
def _normal(mean: Any, std: Any = 1, *, generator: object = None) -> Any:
    return NotImplemented if generator else _randn_like(mean + std) * std + mean


@rewrite(aten.normal.float_float)
def _normal_of_size(mean: float, std: float, size: list[int], *, generator: object = None, **options: Any) -> Any:
    return NotImplemented if generator else torch.randn(size, **options) * std + mean


@rewrite(aten.log_normal.default)
def _log_normal(x: Tensor, mean: float = 1, std: float = 2, *, generator: object = None) -> Any:
    return NotImplemented if generator else _normal_like(x, mean, std).exp()


@rewrite(aten.exponential.default)
def _exponential(x: Tensor, lambd: float = 1, *, generator: object = None) -> Any:
    return NotImplemented if generator else (torch.log1p(-_rand_like(x, dtype=torch.float64)) / -lambd).to(x.dtype)


@rewrite(aten.cauchy.default)
def _cauchy(x: Tensor, median: float = 0, sigma: float = 1, *, generator: object = None) -> Any:
    if generator:
        return NotImplemented
    return (median + sigma * torch.tan(math.pi * (_rand_like(x, dtype=torch.float64) - 0.5))).to(x.dtype)


@rewrite(aten.geometric.default)
def _geometric(x: Tensor, p: float, *, generator: object = None) -> Any:
    return (
        NotImplemented if generator else (_rand_like(x, dtype=torch.float64).log() / math.log1p(-p)).ceil().to(x.dtype)
    )


@rewrite(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def _bernoulli(x: Tensor, p: Tensor | float | None = None, *, generator: object = None) -> Any:
    return NotImplemented if generator else (torch.rand(x.shape) < (x if p is None else p)).to(x.dtype)


@rewrite(aten.multinomial.default)
def _multinomial(weights: Tensor, count: int, replacement: bool = False, *, generator: object = None) -> Any:
    if generator:
        return NotImplemented
    if replacement and count > 1:
        totals = weights.double().cumsum(-1)
        draws = torch.rand(*weights.shape[:-1], count, dtype=torch.float64)
        return torch.searchsorted(totals / totals[..., -1:], draws, right=True)
    # The winners of a race whose speeds are the weights.
    return (weights / _exponential(weights)).topk(count).indices
