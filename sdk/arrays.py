"""Tensors in files as NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.errors import LoadError
from rushlight.runtime.arrays import Array, dtype_named
from rushlight.schema import dtypes
from rushlight.schema.program import ScalarType


def numpy_dtype(scalar_type: ScalarType) -> np.dtype[Any]:
    name = dtypes.NAME[scalar_type]
    try:
        return dtype_named(name)
    except TypeError:
        raise LoadError(f"NumPy has no type for {name} tensors") from None


def strides_of(sizes: Sequence[int], dim_order: Sequence[int]) -> list[int]:
    if sorted(dim_order) != list(range(len(sizes))) or len(sizes) > 64:
        raise LoadError(f"{dim_order[:16]} is not an order of the axes of a tensor of rank {len(sizes)}")
    strides, step = [0] * len(sizes), 1
    for axis in reversed(dim_order):
        strides[axis] = step
        step *= sizes[axis]
    return strides


def extent(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements' room a tensor takes, from its first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=False)) if all(sizes) else 0


def view_array(data: bytes | memoryview, scalar_type: ScalarType, sizes: list[int], strides: list[int]) -> Array:
    """An array over `data`, which the sizes and strides (in elements) are checked to fit."""
    dtype = numpy_dtype(scalar_type)
    described = f"a {dtype} tensor of sizes {sizes[:16]} and strides {strides[:16]}"
    if len(sizes) != len(strides) or min([*sizes, *strides], default=0) < 0:
        raise LoadError(f"{described} is malformed")
    needed = extent(sizes, strides) * dtype.itemsize
    if needed > len(data):
        raise LoadError(f"{described} needs {needed} bytes, and {len(data)} are there")
    try:
        return np.ndarray(sizes, dtype, data, strides=[s * dtype.itemsize for s in strides] if needed else None)
    except (ValueError, OverflowError) as error:
        raise LoadError(f"{described} is malformed: {error}") from None
