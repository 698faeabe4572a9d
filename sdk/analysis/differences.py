"""How far one value is from another."""

import math
from typing import Any

import numpy as np

from rushlight.outliers import largest_error
from rushlight.runtime.arrays import Array


def relative_error(value: Any, reference: Any) -> float:
    """The largest difference, as a share of the reference's largest magnitude: see `largest_error`.

    Infinite if the shapes differ, or the places of NaNs and infinities, or what is not a number.
    """
    if value is None or reference is None or isinstance(value, str) or isinstance(reference, str):
        return 0.0 if type(value) is type(reference) and value == reference else math.inf
    got, expected = np.asarray(value), np.asarray(reference)
    if got.shape != expected.shape:
        return math.inf
    if np.array_equal(got, expected):
        return 0.0
    got, expected = _widened(got), _widened(expected)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    got, expected = got[finite], expected[finite]
    with np.errstate(over="ignore"):
        return largest_error(np.abs(got - expected), np.abs(expected))


def is_close(value: Any, expected: Any, *, rtol: float, atol: float) -> bool:
    """Of the same shape and dtype; within the tolerances if floating, and otherwise equal."""
    got, wanted = np.asarray(value), np.asarray(expected)
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if got.dtype.kind not in "fcV":
        return np.array_equal(got, wanted)
    return np.allclose(_widened(got), _widened(wanted), rtol, atol, equal_nan=True)


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).reshape(-1)
