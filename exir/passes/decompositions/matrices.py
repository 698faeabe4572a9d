"""Linear algebra, from the kernels that factor a matrix and those that solve with its factors."""

import math
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.passes.decompositions.table import aten, rewrite


def _identity_like(x: Tensor, size: int) -> Tensor:
    return torch.eye(size, dtype=x.dtype).expand(*x.shape[:-2], size, size)


# PyTorch checks for failure with an operator that has side effects, where these have the kernel do it.


@rewrite(aten.linalg_inv.default)
def _inv(x: Tensor) -> Tensor:
    return _inv_ex(x, check_errors=True)[0]


@rewrite(aten.linalg_solve.default)
def _solve(a: Tensor, b: Tensor, *, left: bool = True) -> Tensor:
    return _solve_ex(a, b, left=left, check_errors=True)[0]


@rewrite(aten.linalg_cholesky.default, *([aten.cholesky.default] if hasattr(aten, "cholesky") else []))  # Until 2.13.
def _cholesky(x: Tensor, upper: bool = False) -> Any:
    return torch.linalg.cholesky_ex(x, upper=upper, check_errors=True).L


@rewrite(aten.linalg_lu_factor.default)
def _lu_factor(x: Tensor, *, pivot: bool = True) -> Any:
    return tuple(torch.linalg.lu_factor_ex(x, pivot=pivot, check_errors=True))[:2]


@rewrite(aten.linalg_tensorinv.default)
def _tensorinv(x: Tensor, ind: int = 2) -> Tensor:
    size = math.prod(x.shape[ind:])
    return _inv(x.reshape(size, size)).reshape(*x.shape[ind:], *x.shape[:ind])


@rewrite(aten._linalg_solve_ex.default)
def _solve_ex(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    factors, pivots, info = torch.linalg.lu_factor_ex(a, check_errors=check_errors)
    are_vectors = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    solution = torch.linalg.lu_solve(factors, pivots, b.unsqueeze(-1) if are_vectors else b, left=left)
    return solution.squeeze(-1) if are_vectors else solution, factors, pivots, info


@rewrite(aten.linalg_inv_ex.default)
def _inv_ex(x: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    inverse, _, _, info = _solve_ex(x, _identity_like(x, x.shape[-1]), check_errors=check_errors)
    return inverse, info


def _determinant_parts(x: Tensor) -> tuple[Tensor, ...]:
    """The sign of the row swaps, the diagonal that is left, and the factorization."""
    factors, pivots, _ = torch.linalg.lu_factor_ex(x)
    swaps = (pivots != torch.arange(1, x.shape[-1] + 1)).sum(-1)
    return 1 - 2 * (swaps % 2), factors.diagonal(0, -2, -1), factors, pivots


@rewrite(aten._linalg_det.default)
def _det(x: Tensor) -> tuple[Tensor, ...]:
    sign, diagonal, *factorization = _determinant_parts(x)
    return diagonal.prod(-1) * sign, *factorization


@rewrite(aten._linalg_slogdet.default)
def _slogdet(x: Tensor) -> tuple[Tensor, ...]:
    sign, diagonal, *factorization = _determinant_parts(x)
    return diagonal.sgn().prod(-1) * sign, diagonal.abs().log().sum(-1), *factorization


@rewrite(aten.lu_unpack.default)
def _lu_unpack(factors: Tensor, pivots: Tensor, data: bool = True, swaps: bool = True) -> tuple[Tensor, ...]:
    rows, steps = factors.shape[-2], pivots.shape[-1]
    identity = _identity_like(factors, rows)
    # To solve with the factors of the identity only swaps rows.
    unswapped = torch.arange(steps + 1, rows + 1, dtype=pivots.dtype).expand(*pivots.shape[:-1], -1)
    permutation = torch.linalg.lu_solve(identity, torch.cat([pivots, unswapped], -1), identity).mT
    lower, upper = factors[..., :steps].tril(-1) + identity[..., :steps], factors[..., :steps, :].triu()
    wanted = (permutation, swaps), (lower, data), (upper, data)
    return tuple(part if is_wanted else factors.new_empty(0) for part, is_wanted in wanted)


@rewrite(aten.linalg_lu.default)
def _lu(x: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    return _lu_unpack(*torch.linalg.lu_factor_ex(x, pivot=pivot)[:2])


@rewrite(aten.triangular_solve.default)
def _triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = torch.linalg.solve_triangular(
        a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@rewrite(aten.cholesky_solve.default)
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    lower = factor.mH if upper else factor
    return torch.linalg.solve_triangular(lower.mH, torch.linalg.solve_triangular(lower, b, upper=False), upper=True)


@rewrite(aten.cholesky_inverse.default)
def _cholesky_inverse(factor: Tensor, upper: bool = False) -> Any:
    aten._assert_async.msg((factor.diagonal(0, -2, -1) != 0).all(), "cholesky_inverse: the factor is singular")
    return _cholesky_solve(_identity_like(factor, factor.shape[-1]), factor, upper)


@rewrite(aten.linalg_pinv.atol_rtol_tensor, aten.linalg_pinv.atol_rtol_float)
def _pinv(x: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    if hermitian:
        values, u = torch.linalg.eigh(x)
        vh = u.mH
    else:
        u, values, vh = torch.linalg.svd(x, full_matrices=False)
    inverses = torch.where(_count_as_nonzero(x, values, atol, rtol), 1 / values, 0)
    return (vh.mH * inverses.unsqueeze(-2)) @ u.mH


@rewrite(aten.linalg_matrix_rank.atol_rtol_tensor, aten.linalg_matrix_rank.atol_rtol_float)
def _matrix_rank(x: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    values = torch.linalg.eigvalsh(x) if hermitian else torch.linalg.svdvals(x)
    return _count_as_nonzero(x, values, atol, rtol).sum(-1)


def _count_as_nonzero(x: Tensor, values: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which of the singular values or eigenvalues of `x` do."""

    def column(number: Any) -> Tensor:
        return (number if isinstance(number, Tensor) else torch.full((), number, dtype=torch.float64)).unsqueeze(-1)

    least = column(0 if atol is None else atol)
    usual = column(torch.sym_max(*x.shape[-2:])) * torch.finfo(values.dtype).eps
    share = torch.where(least > 0, 0, usual) if rtol is None else column(rtol)
    largest = torch.nn.functional.pad(values.abs(), (0, 1)).amax(-1, keepdim=True)
    return values.abs() > torch.maximum(least, share * largest)


# These many terms of Taylor's series give float64's precision up to a norm of 1, and the squarings lead on from there.
_TERMS, _MOST_SQUARINGS = 18, 24


@rewrite(aten.linalg_matrix_exp.default)
def _matrix_exp(x: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float64))
    norm = torch.nn.functional.pad(wide.abs().sum(-2, keepdim=True), (0, 1)).amax(-1, keepdim=True)
    squarings = norm.log2().ceil().clamp(min=0)
    message = f"matrix_exp takes matrices whose norm is at most 2^{_MOST_SQUARINGS}"
    aten._assert_async.msg(~(squarings.isfinite() & (squarings > _MOST_SQUARINGS)).any(), message)
    small = wide / squarings.exp2()
    power = identity = _identity_like(wide, x.shape[-1])
    for term in range(_TERMS, 0, -1):
        power = identity + small @ power / term
    for done in range(_MOST_SQUARINGS):
        power = torch.where(squarings > done, power @ power, power)
    return power.to(x.dtype)
