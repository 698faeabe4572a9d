"""Turns what callers pass into NumPy arrays, without ever reinterpreting it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_NUMBER_KINDS = "biufc"


def dtype_named(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401 (it teaches NumPy these names, and takes as long to import as NumPy does)
    return np.dtype(name)


def is_literal(value: object) -> bool:
    """Whether this is Python's own data, which has no dtype."""
    return isinstance(value, list | tuple | range | bool | int | float | complex) and not isinstance(value, np.generic)


def view_of(value: Any) -> Array:
    """An array over the memory of a NumPy array, a torch tensor, or anything with DLPack or a buffer."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        tensor = value.detach().resolve_conj().resolve_neg()
        # NumPy's DLPack has no bfloat16.
        is_bfloat16 = tensor.dtype == torch.bfloat16
        array: Array = tensor.view(torch.int16).numpy().view(dtype_named("bfloat16")) if is_bfloat16 else tensor.numpy()
        if value.is_conj() or value.is_neg():
            array.flags.writeable = False  # It is a copy, so a change would not reach the caller.
        return array
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass its .filled()")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError):
            if not hasattr(value, "__array__"):
                raise
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"expected an array, got {type(value).__name__}")
    return array


def readable(array: Array) -> Array:
    """The array itself if C++ can read it, and otherwise a copy in the machine's byte order with ordinary strides."""
    if array.dtype.isnative and not any(stride % max(array.itemsize, 1) for stride in array.strides):
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def to_tensor(value: object, dtype: np.dtype[Any]) -> Array:
    """An array must have `dtype` already. Python's numbers are given it, if it can hold them."""
    if is_literal(value):
        return _convert(np.asarray(value), dtype)
    array = view_of(value)
    if array.dtype.newbyteorder("=") != dtype:
        fix = f".to(torch.{dtype})" if hasattr(value, "detach") else f".astype({dtype.name!r})"
        raise TypeError(f"expected {dtype}, got {array.dtype.name}{list(array.shape)}; convert it with {fix}")
    return array


def to_scalar(value: object) -> object:
    """Unwraps a NumPy scalar, or a 0-d array or tensor."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    if value is None or isinstance(value, bool | float | str) or (isinstance(value, int) and value.bit_length() < 64):
        return value
    raise TypeError(f"expected a number of up to 64 bits, a string or None, got {type(value).__name__}")


def _convert(numbers: Array, dtype: np.dtype[Any]) -> Array:
    if numbers.dtype.kind not in _NUMBER_KINDS and numbers.dtype != dtype:
        raise TypeError(f"expected numbers for {dtype}, got a list of something else")
    if dtype.kind in "biu":
        if numbers.dtype.kind in "fc" and numbers.size:
            raise TypeError(f"expected whole numbers for {dtype}, got {numbers.dtype.name}")
        converted = numbers.astype(dtype)
        fits = np.array_equal(converted, numbers)
    else:
        if numbers.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError(f"expected real numbers for {dtype}, got complex ones")
        with np.errstate(over="ignore"):
            converted = numbers.astype(dtype)
        fits = np.array_equal(np.isfinite(converted), np.isfinite(numbers))
    if not fits:
        raise ValueError(f"a number is outside the range of {dtype}")
    return converted
