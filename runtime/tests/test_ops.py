"""`runtime.ops` gives torch's values, and fails exactly when torch fails."""

import math
import os

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rushlight import RunError
from rushlight.runtime import operators, ops

INT32 = st.integers(-(2**31), 2**31 - 1)
DIMS = st.integers(-7, 7) | st.integers(-2, 1) | INT32
COUNTS = st.integers(-1, 8) | st.integers(0, 600) | INT32
EXAMPLES = int(os.environ.get("RUSHLIGHT_EXAMPLES", 100))
quick = settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)


@st.composite
def arrays(draw):
    shape = []
    for _ in range(draw(st.integers(0, 6))):
        room = 2**20 // max(math.prod(shape), 1)
        shape.append(min(draw(st.integers(0, 3) | st.integers(0, 512)), room))
    dtype = draw(st.sampled_from(["float32", "int64", "float16", "uint8", "bool"]))
    x = (np.arange(math.prod(shape)) % 251).astype(dtype).reshape(shape)
    return x.T if draw(st.booleans()) else x


def check(ours, theirs, x, *args):
    try:
        expected = theirs(torch.from_numpy(x), *args)
    except (RuntimeError, IndexError):
        with pytest.raises(RunError):
            ours(x, *args)
        return
    got = ours(x, *args)
    for piece, wanted in zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]:
        np.testing.assert_array_equal(piece, wanted.numpy(), strict=True)


@quick
@given(arrays(), COUNTS | st.lists(COUNTS, max_size=5), DIMS)
def test_split(x, sizes, dim):
    check(ops.split, torch.split, x, sizes, dim)


@quick
@given(arrays(), st.data())
def test_split_at_cuts_that_fit(x, data):
    assume(x.ndim)
    dim = data.draw(st.integers(-x.ndim, x.ndim - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, x.shape[dim]), max_size=20)))
    check(ops.split, torch.split, x, np.diff([0, *cuts, x.shape[dim]]).tolist(), dim)


@quick
@given(arrays(), COUNTS, DIMS)
def test_chunk(x, n, dim):
    assume(n < 32 or not -x.ndim <= dim < x.ndim or x.shape[dim])
    check(ops.chunk, torch.chunk, x, n, dim)


@quick
@given(arrays(), DIMS | st.lists(DIMS, max_size=3).map(tuple))
def test_squeeze(x, dim):
    check(ops.squeeze, torch.squeeze, x, dim)


@quick
@given(arrays(), DIMS)
def test_unsqueeze(x, dim):
    check(ops.unsqueeze, torch.unsqueeze, x, dim)


def test_call_works_out_the_outputs():
    x, n = np.float32([[1, 0], [3, 2]]), np.int64([1, 2])
    same = lambda got, expected: np.testing.assert_array_equal(got, expected, strict=True)  # noqa: E731
    same(ops.call("aten::add.out", n, x[::-1], 2), np.float32([[7, 6], [3, 2]]))
    same(ops.call("aten::gt.Scalar_out", x, 1), x > 1)
    same(ops.call("aten::mm.out", x, x.T), x @ x.T)
    same(ops.call("aten::cat.out", [x, x], 1), np.hstack([x, x]))
    same(ops.call("aten::nonzero.out", x), np.argwhere(x))
    same(ops.call("aten::permute", x, [1, 0]), x.T)
    same(ops.call("dim_order_ops::_to_dim_order_copy.out", x, False, None, np.int8), x.astype(np.int8))
    values, indices = ops.call("aten::max.dim_max", x, 0, False)
    same(values, x[1])
    same(indices, np.int64([1, 1]))
    assert ops.call("aten::sym_size.int", x, 0) == 2


def test_call_leaves_its_arguments_alone():
    x = np.zeros(2, np.float32)
    assert ops.call("aten::copy_", x, x + 1, False).tolist() == [1, 1]
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("aten::ad.out",), "the closest are aten::add.out"),
        (("aten::add.out", np.ones(2)), "expected 3 arguments before its outputs, got 1"),
        (("aten::add.out", np.ones(2), np.ones(3), 1), r"aten::add.out: sizes \[2\] and \[3\] do not broadcast"),
        (("aten::add.out", np.ones(2), None, 1), "argument 1 should be a tensor"),
        (("aten::add.out", np.ones(2, "m8[s]"), np.ones(2), 1), "cannot take"),
        (("aten::permute", np.ones(2), [0.5]), "wrong kind"),
    ],
)
def test_a_wrong_call_is_explained(args, message):
    with pytest.raises(RunError, match=message):
        ops.call(*args)


def test_operators_lists_dtypes():
    assert {"float32", "int64"} <= operators()["aten::add.out"]
    assert operators()["rushlight::layer_norm.out"] == {"float32"}


def test_a_number_times_its_conjugate_is_real():
    z = torch.randn(1000, dtype=torch.complex64, generator=torch.Generator().manual_seed(0)).numpy()
    assert not ops.call("aten::mul.out", z, z.conj()).imag.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_complex_division_of_special_values(dtype):
    parts = torch.tensor([0, 1, -2, math.inf, math.nan], dtype=dtype)
    a, b, c, d = torch.cartesian_prod(parts, parts, parts, parts).T
    x, y = torch.complex(a, b), torch.complex(c, d)
    # One at a time, since PyTorch's vectors and its scalars treat some of these differently.
    expected = torch.stack([top / bottom for top, bottom in zip(x, y, strict=True)])
    actual = torch.from_numpy(ops.call("aten::div.out", x.numpy(), y.numpy()))
    torch.testing.assert_close(torch.view_as_real(actual), torch.view_as_real(expected), equal_nan=True)
