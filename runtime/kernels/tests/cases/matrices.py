import torch

from rushlight.runtime.kernels.tests.cases.draws import case
from rushlight.runtime.kernels.tests.eager import Closeness

SUMMED = Closeness.SUMMED


def side(draw):
    return draw.one_of(draw.int(0, 5), 19)


def matrices(draw, rows, columns, batch=None, dtype=None):
    """Far from singular, so that their factors are as accurate as they are."""
    x = draw.tensor([*(draw.ints(draw.int(0, 2), 1, 3) if batch is None else batch), rows, columns], dtype, finite=True)
    x.diagonal(0, -2, -1).add_(4 * max(rows, columns))
    return x


def square(draw):
    return matrices(draw, *[side(draw)] * 2)


def right_side(draw, a, left):
    sides = [a.shape[-1], side(draw)]
    batch = [draw.int(0, 2)] * draw.flag() + [draw.one_of(size, 1) for size in a.shape[:-2]]
    return draw.tensor(batch + (sides if left else sides[::-1]), a.dtype, finite=True)


@case("linalg_lu_factor_ex.out", SUMMED)
def lu(draw):
    x = matrices(draw, side(draw), side(draw))
    return x.roll(draw.int(0, 2), -2) * draw.one_of(1, 1, 0), {"check_errors": draw.flag()}


@case("linalg_lu_solve.out", SUMMED)
def lu_solve(draw):
    a, left = square(draw).roll(draw.int(0, 2), -2), draw.flag()
    return *torch.linalg.lu_factor(a), right_side(draw, a, left), {"left": left, "adjoint": draw.flag()}


@case("linalg_solve_triangular.out", SUMMED)
def solve_triangular(draw):
    a, left = square(draw), draw.flag()
    options = {"upper": draw.flag(), "left": left, "unitriangular": draw.flag()}
    return a / (4 * a.shape[-1] or 1), right_side(draw, a, left), options


@case("linalg_cholesky_ex.L", SUMMED)
def cholesky(draw):
    x, fails = square(draw), draw.one_of(False, False, True)
    return -x if fails else x, {"upper": draw.flag(), "check_errors": fails or draw.flag()}


@case("linalg_qr.out", SUMMED)
def qr(draw):
    return matrices(draw, side(draw), side(draw)), draw.one_of("reduced", "complete", "r", "other")


# test_spectra.py has the vectors, whose signs are free.
@case("_linalg_svd.U", SUMMED)
def singular_values(draw):
    return matrices(draw, side(draw), side(draw)), draw.flag(), False


@case("_linalg_eigh.eigenvalues", SUMMED)
def eigenvalues(draw):
    return square(draw), draw.one_of("L", "U"), False
