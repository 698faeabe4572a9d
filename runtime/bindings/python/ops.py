"""Calls one C++ kernel on arrays, with no export. Results are new arrays."""

import difflib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.errors import RunError

from . import _native, arrays
from .arrays import Array

__all__ = ["call", "chunk", "split", "squeeze", "unsqueeze"]

_OUTPUT_LETTERS = "OWVr"  # See runtime/core/kernel.h.
_MAX_PIECES = 2**20


def operators() -> dict[str, frozenset[str]]:
    """Every operator that this runtime has, with the dtypes that it takes."""
    return {name: frozenset(dtypes) for name, (_, dtypes) in _native.operators().items()}


def call(name: str, *args: Any, threads: int | None = None, seed: int | None = None) -> Any:
    """Calls an operator, such as "aten::add.out", with every argument of its schema in order.

    The outputs may be left out. In the place of one, a dtype or an array chooses its dtype; an array is not written.
    Returns what the operator writes: one value, or a tuple of several. Without `seed`, the system seeds it.
    """
    letters = _signatures().get(name)
    if letters is None:
        close = difflib.get_close_matches(str(name), _signatures())
        raise RunError(f"there is no operator {name!r}" + (f"; the closest are {', '.join(close)}" if close else ""))
    least = len(letters.rstrip(_OUTPUT_LETTERS))
    if not least <= len(args) <= len(letters):
        raise RunError(f"{name}: expected {least} arguments before its outputs, got {len(args)}")
    try:
        inputs = [_input(value, letter) for value, letter in zip(args, letters[:least], strict=False)]
        given = [*args[least:], *[None] * (len(letters) - len(args))]
        outputs = [_output(value, letter, name, inputs) for value, letter in zip(given, letters[least:], strict=True)]
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise RunError(f"{name}: {error}") from None
    written = _native.call(name, (*inputs, *outputs), threads or 0, None if seed is None else seed % 2**64)
    return written[0] if len(written) == 1 else tuple(written)


def split(x: Any, sizes: int | Sequence[int], dim: int = 0) -> list[Array]:
    """As torch.split: into pieces of one size, or of the listed sizes."""
    name = (
        "aten::split_with_sizes_copy.out" if isinstance(sizes, Sequence | np.ndarray) else "aten::split_copy.Tensor_out"
    )
    pieces: list[Array] = call(name, x, sizes, dim)
    return pieces


def chunk(x: Any, n: int, dim: int = 0) -> list[Array]:
    """As torch.chunk: into at most `n` pieces of one size."""
    if not n > 0:
        raise RunError(f"chunk: expected a positive number of chunks, got {n}")
    length = _length(x, dim)
    if length == 0 and n > _MAX_PIECES:
        raise RunError(f"chunk: {n} empty chunks are more than the limit of {_MAX_PIECES}")
    return split(x, [0] * n if length == 0 else -(-length // n), dim)


def squeeze(x: Any, dim: int | Sequence[int] | None = None) -> Array:
    """As torch.squeeze: an axis whose size is not 1 stays."""
    dims = range(np.ndim(x)) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    result: Array = call("aten::squeeze_copy.dims_out", x, dims)
    return result


def unsqueeze(x: Any, dim: int) -> Array:
    """As torch.unsqueeze."""
    result: Array = call("aten::unsqueeze_copy.out", x, dim)
    return result


@functools.cache
def _signatures() -> dict[str, str]:
    return {name: signature.replace("?", "") for name, (signature, _) in _native.operators().items()}


def _length(x: Any, dim: int) -> int:
    """The size of an axis; 1 if there is none, which is the kernel's to report."""
    shape = np.shape(x)
    return int(shape[dim]) if -len(shape) <= dim < len(shape) else 1


def _tensor(value: Any, copy: bool = False) -> Array:
    array = arrays.readable(arrays.view_of(value))
    # Kernels take any strides but negative ones.
    return array.copy() if copy or not array.flags.aligned or min(array.strides, default=0) < 0 else array


def _input(value: Any, letter: str) -> object:
    if value is None:
        return None
    if letter in "TMO":
        return _tensor(value, copy=letter != "T")
    if letter in "LP":
        return tuple(None if item is None else _tensor(item) for item in value)
    if letter in "DIFB":
        return tuple(map(arrays.to_scalar, value))
    return arrays.to_scalar(value)


def _output(value: Any, letter: str, name: str, inputs: list[Any]) -> object:
    if letter == "r":
        return 0
    if letter == "W":
        return tuple(_output(item, "O", name, inputs) for item in value or [None] * _count_pieces(name, *inputs))
    if value is not None:
        return np.dtype(value) if isinstance(value, type | str | np.dtype) else arrays.view_of(value).dtype
    tensors = (item for entry in inputs for item in (entry if isinstance(entry, tuple) else [entry]))
    return next((item.dtype for item in tensors if isinstance(item, np.ndarray)), np.dtype(np.float32))


def _count_pieces(name: str, x: Array, *rest: Any) -> int:
    """How many tensors are in the list that a split or an unbind returns."""
    if name == "aten::split_with_sizes_copy.out":
        return len(rest[0])
    if name == "aten::split_copy.Tensor_out":
        return max(-(-_length(x, rest[1]) // max(operator.index(rest[0]), 1)), 1)
    if name == "aten::unbind_copy.int_out":
        return _length(x, rest[0])
    raise TypeError("pass a list with a dtype for each of its outputs")
