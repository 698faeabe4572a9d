"""Linear algebra, through export."""

import pytest
import torch
from torch import linalg, nn

import rushlight
from rushlight.exir.tests.matching import Function, matches_eager

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64], ids=str)


def regular(batch, size=3, dtype=torch.float32):
    """With rows that pivoting has to swap."""
    x = torch.randn(batch, size, size, dtype=dtype) + 2 * size * torch.eye(size)
    return x[:, torch.randperm(size)]


def solves(a, b):
    factors = linalg.lu_factor(a)
    systems = linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.solve(a, b[0, :, 0])
    inverses = linalg.inv(a), a.mT.inverse(), *linalg.inv_ex(a), linalg.matrix_power(a, -2)
    determinants = linalg.det(a), *linalg.slogdet(a)
    return *systems, *inverses, *determinants, *factors, linalg.lu_solve(*factors, b), *linalg.lu(a), *linalg.lu(b)


def roots(a, b):
    square = a @ a.mH
    lower, upper = linalg.cholesky(square), linalg.cholesky(square, upper=True)
    solutions = torch.cholesky_solve(b, lower), torch.cholesky_solve(b, upper, True), torch.cholesky_inverse(lower)
    triangular = linalg.solve_triangular(upper, b, upper=True), *torch.triangular_solve(b, lower, False, True)
    return lower, upper, *solutions, *triangular, *linalg.qr(b), linalg.qr(a, "r").R, linalg.matrix_exp(a / 2)


def spectra(a, b):
    values, vectors = linalg.eigh(a @ a.mH)
    whitening = vectors * values.rsqrt().unsqueeze(-2) @ vectors.mH
    u, _, vh = linalg.svd(b)
    norms = linalg.matrix_norm(b, "nuc"), linalg.matrix_norm(b, 2), linalg.cond(a), linalg.norm(b, -1, (2, 0), True)
    ranks = linalg.matrix_rank(b @ b.mH, rtol=1e-4), linalg.matrix_rank(a), linalg.matrix_rank(b, atol=1.0)
    inverses = linalg.pinv(b), linalg.pinv(a + a.mH, hermitian=True), torch.pinverse(b.mT)
    fits = *linalg.lstsq(b, a), *linalg.lstsq(b, a, driver="gelsd"), linalg.lstsq(b.mT, a[:, :2]).solution
    return whitening, u[..., :2] @ vh, linalg.svdvals(b), linalg.eigvalsh(a, "U"), *norms, *ranks, *inverses, *fits


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
@each_dtype
@pytest.mark.parametrize("function", [solves, roots, spectra])
def test_any_batch(function, dtype):
    torch.manual_seed(0)
    runs = [(regular(batch, 3, dtype), torch.randn(batch, 3, 2, dtype=dtype)) for batch in (4, 1, 5)]
    matches_eager(function, runs[0], *runs, max_sizes={0: 8})


def test_any_size():
    def function(a):
        return linalg.inv(a), linalg.det(a), linalg.cholesky(a @ a.mT), linalg.svdvals(a), linalg.pinv(a), *linalg.qr(a)

    torch.manual_seed(0)
    size = torch.export.Dim("size", min=1, max=20)
    runs = [(regular(1, n)[0],) for n in (5, 1, 20)]
    matches_eager(function, runs[0], *runs, dynamic_shapes=(({0: size, 1: size},),))


def test_rays_of_a_camera():
    torch.manual_seed(0)
    matches_eager(lambda k, pixels: linalg.inv(k) @ pixels, (regular(2), torch.randn(2, 3, 5)))


def nearest_rotation(x):
    u, _, vh = linalg.svd(x)
    flip = torch.cat([torch.ones(2, 2), linalg.det(u @ vh)[:, None]], 1)
    return (u * flip[:, None]) @ vh


def null_vector(x):
    vector = linalg.svd(x[:, :2]).Vh[:, -1]
    return vector / vector[:, -1:]


def signs_fixed(x):
    v = linalg.eigh(x @ x.mT).eigenvectors
    return v * v.gather(-2, v.abs().argmax(-2, keepdim=True)).sign()


def log_density(x):
    spread = x @ x.mT + torch.eye(3)
    normal = torch.distributions.MultivariateNormal(x[:, 0], spread, validate_args=False)
    return normal.log_prob(x[:, 1]), normal.entropy(), normal.precision_matrix, spread.logdet()


@pytest.mark.parametrize("function", [nearest_rotation, null_vector, signs_fixed, log_density])
def test_results_that_no_sign_changes(function):
    torch.manual_seed(0)
    runs = [(torch.randn(2, 3, 3),) for _ in range(8)]
    matches_eager(function, runs[0], *runs)


SIGNED = {
    "vectors": lambda x: linalg.svd(x).U,
    "a projection": lambda x: x @ linalg.eigh(x.mT @ x).eigenvectors[:, -1],
    "a determinant": lambda x: linalg.det(linalg.svd(x).Vh),
    "a second call": lambda x: (linalg.svd(x).Vh.abs(), linalg.svd(x).Vh),
    "the rest of a basis": lambda x: linalg.svd(x).U.abs(),
}


@pytest.mark.parametrize("name", SIGNED)
def test_results_that_depend_on_signs_are_refused(name):
    torch.manual_seed(0)
    with pytest.raises(rushlight.ExportError, match=r"(?s)depend on the signs .*test_matrices.py"):
        rushlight.export(Function(SIGNED[name]), torch.randn(4, 2))


def test_the_vectors_of_a_weight_have_eagers_signs():
    class Projects(nn.Linear):
        def forward(self, x):
            return x @ linalg.svd(self.weight).Vh

    matches_eager(Projects(4, 4), (torch.randn(2, 4),))


@pytest.mark.parametrize(
    ("function", "fill", "message"),
    [
        (linalg.inv, 1, "matrix 1 of the batch is singular"),
        (lambda x: linalg.solve(x, x), 0, "singular"),
        (linalg.cholesky, -1, "not positive-definite"),
        (linalg.cholesky, torch.nan, "not positive-definite"),
        (linalg.svdvals, torch.nan, "not finite"),
        (linalg.eigvalsh, torch.inf, "not finite"),
    ],
)
def test_a_run_fails_where_eager_does(function, fill, message):
    x = torch.eye(3).repeat(2, 1, 1) * 4 + 1
    module = rushlight.load(matches_eager(function, (x,)).buffer)
    x[1] = fill
    with pytest.raises(linalg.LinAlgError):
        function(x)
    with pytest.raises(rushlight.RunError, match=message):
        module(x)


def test_a_singular_matrix_has_a_determinant_and_an_info():
    runs = (torch.eye(2) + 1,), (torch.ones(2, 2),), (torch.zeros(2, 2),)
    matches_eager(lambda x: (x.det(), *x.slogdet(), linalg.inv_ex(x).info, linalg.cholesky_ex(x).info), runs[0], *runs)
