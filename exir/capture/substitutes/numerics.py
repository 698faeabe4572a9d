"""Counts and linear algebra whose sizes torch can't follow while it traces, and what is traced in their place."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# The bound of a count whose values have no lower one. Memory that is not used costs nothing.
_MOST_BINS = 2**20


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if input.ndim != 1 or input.is_floating_point():
        return NotImplemented
    values, most = input.long(), torch.sym_max(_MOST_BINS, minlength)
    last = torch.cat([values, torch.full([1], minlength - 1)]).max()
    torch._assert_async(last < most, f"bincount counts values below {_MOST_BINS}, or below minlength")
    bins: Any = (last + 1).clamp(max=most).item()
    torch._check(bins >= minlength)
    torch._check(bins <= most)
    if weights is None:
        weights = torch.ones_like(values)
    elif weights.dtype is not torch.float32:
        weights = weights.double()
    return weights.new_zeros(bins).scatter_add(0, values, weights)


def _lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    a, driver = input, (driver or "gelsy").lower()
    are_vectors = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    b = b.unsqueeze(-1) if are_vectors else b
    a = a.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1)
    if driver == "gels" or (rcond is not None and rcond < 0):
        rcond = 0 if driver == "gels" else torch.finfo(a.dtype).eps
    solution = torch.linalg.pinv(a.to(_wide(a)), rtol=_usual_share(a) if rcond is None else rcond) @ b.to(_wide(b))
    rank = torch.linalg.matrix_rank(a, rtol=rcond)
    nothing = residuals = a.abs().new_empty(0)
    if driver != "gelsy" and a.shape[-2] > a.shape[-1]:
        residuals = (a.to(_wide(a)) @ solution - b).abs().square().sum(-2).to(nothing.dtype)
        # Eager has none unless every rank is full. This look-up then fails, if the model reads them at all.
        residuals = residuals + residuals.new_zeros(1)[(rank < a.shape[-1]).sum().view(1)]
    solution = (solution.squeeze(-1) if are_vectors else solution).to(a.dtype)
    values = torch.linalg.svdvals(a) if driver in ("gelsd", "gelss") else nothing
    parts = solution, residuals, nothing.long() if driver == "gels" else rank, values
    return torch.return_types.linalg_lstsq(parts)  # type: ignore[attr-defined]


def _wide(x: Tensor) -> torch.dtype:
    """A pseudo-inverse that was rounded would solve less well than a factorization does."""
    return torch.promote_types(x.dtype, torch.float64)


def _usual_share(a: Tensor) -> Tensor:
    return torch.full((), torch.sym_max(*a.shape[-2:]), dtype=torch.float64) * torch.finfo(a.dtype).eps


def _matrix_norm(input: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, **options: Any) -> Any:
    """Torch's own fixes every size."""
    is_fixed = all(isinstance(size, int) for size in input.shape)
    if is_fixed or isinstance(ord, str) or abs(ord) not in (1, 2, math.inf) or any(options.values()):
        return NotImplemented
    x = input.movedim(tuple(dim), (-2, -1))
    sizes = torch.linalg.svdvals(x) if abs(ord) == 2 else x.abs().sum(-2 if abs(ord) == 1 else -1)
    norms = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return norms[..., None, None].movedim((-2, -1), tuple(dim)) if keepdim else norms


def _norm(input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    axes = range(input.ndim) if dim is None else dim
    if ord is None or isinstance(axes, int) or len(axes) != 2:
        return NotImplemented
    return _matrix_norm(input, ord, axes, keepdim, **options)


SUBSTITUTES: dict[object, Callable[..., Any]] = {
    torch.bincount: _bincount,
    Tensor.bincount: _bincount,
    torch.linalg.lstsq: _lstsq,
    torch.linalg.matrix_norm: _matrix_norm,
    torch.linalg.norm: _norm,
}
