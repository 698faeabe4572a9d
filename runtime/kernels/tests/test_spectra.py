"""Singular vectors and eigenvectors, against their definitions, on matrices that iterations find hard."""

import numpy as np
import pytest

from rushlight.runtime import ops


def hard_matrices(rows, columns, dtype):
    random = np.random.default_rng(0)
    shape, limits = (rows, columns), np.finfo(dtype)
    x = random.normal(size=shape) + (1j * random.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)
    simple = np.zeros(shape), np.ones(shape), np.eye(*shape), np.eye(*shape, 1), np.eye(*shape)[::-1]
    deficient = x[:, :1] * x[:1], x * (random.random(shape) < 0.2), np.triu(x, 1), x * (np.arange(columns) % 2)
    scaled = x * np.logspace(0, -30, columns), x * (float(limits.max) / 1e3), x * (float(limits.tiny) * 1e3)
    return np.stack([x, *simple, *deficient, *scaled]).astype(dtype)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def assert_close(actual, expected, dtype):
    scale = np.abs(expected).max((-1, -2), keepdims=True).clip(np.finfo(dtype).tiny)
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=300 * np.finfo(dtype).eps)


def assert_orthonormal(columns):
    products = adjoint(columns) @ columns
    assert_close(products, np.broadcast_to(np.eye(products.shape[-1]), products.shape), columns.dtype)


each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])


@each_dtype
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (1, 4), (5, 2), (23, 40), (40, 23)], ids=str)
def test_svd(shape, full, dtype):
    x = hard_matrices(*shape, dtype)
    u, s, vh = ops.call("aten::_linalg_svd.U", x, full, True, None, threads=1)
    assert (u.shape[-1], vh.shape[-2]) == (shape if full else (min(shape),) * 2)
    assert (np.diff(s, append=0) <= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_close(u[..., : min(shape)] * s[:, None] @ vh[:, : min(shape)], x, dtype)
    np.testing.assert_array_equal(ops.call("aten::_linalg_svd.U", x, full, True, None, threads=3)[0], u)


@each_dtype
@pytest.mark.parametrize("triangle", "LU")
@pytest.mark.parametrize("size", [1, 2, 3, 37])
def test_eigh(size, triangle, dtype):
    x = hard_matrices(size, size, dtype)
    x = x + adjoint(x)
    values, vectors = ops.call(
        "aten::_linalg_eigh.eigenvalues", np.tril(x) if triangle == "L" else np.triu(x), triangle, True
    )
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors)
    assert_close(vectors * values[:, None] @ adjoint(vectors), x, dtype)


def test_what_is_not_finite_gives_nan_where_eager_does():
    assert np.isnan(ops.call("aten::_linalg_svd.U", np.full((3, 3), np.inf), False, True, None)[1]).all()
    assert np.isnan(ops.call("aten::_linalg_eigh.eigenvalues", np.full((2, 2), np.nan), "L", True)[0]).all()


@pytest.mark.parametrize(
    ("name", "options", "last_sizes"),
    [
        ("aten::_linalg_svd.U", (True, True, None), [(0, 0), (0,), (0, 0)]),
        ("aten::_linalg_eigh.eigenvalues", ("L", True), [(0,), (0, 0)]),
        ("aten::linalg_qr.out", ("complete",), [(0, 0), (0, 0)]),
    ],
)
def test_a_huge_batch_of_empty_matrices_takes_no_work(name, options, last_sizes):
    batch = (2**25, 2**25)
    results = ops.call(name, np.zeros((*batch, 0, 0), np.float32), *options)
    assert [result.shape for result in results] == [batch + sizes for sizes in last_sizes]


def test_a_matrix_with_no_columns_has_a_whole_basis():
    x, basis = np.zeros((2, 3, 0)), np.broadcast_to(np.eye(3), (2, 3, 3))
    np.testing.assert_array_equal(ops.call("aten::linalg_qr.out", x, "complete")[0], basis)
    np.testing.assert_array_equal(ops.call("aten::_linalg_svd.U", x, True, True, None)[0], basis)
