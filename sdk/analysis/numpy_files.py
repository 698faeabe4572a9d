"""Reads and writes .npy and .npz files."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.errors import LoadError, RunError
from rushlight.runtime.arrays import Array
from rushlight.schema.container import start_of

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK"
# All that NumPy and zipfile raise for a damaged file.
_DAMAGE = (ValueError, OSError, EOFError, RuntimeError, TypeError, OverflowError, MemoryError, SyntaxError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_arrays(path: Path) -> Array | dict[str, Array]:
    start = start_of(path)[:8]
    if not start.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
        raise LoadError(f"{path}: expected a .npy or .npz file, as numpy.save writes, found the bytes {start!r}")
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            loaded: Array | dict[str, Array] = content if isinstance(content, np.ndarray) else dict(content)
    except (*_DAMAGE, *_DAMAGED_ARCHIVE) as error:
        raise LoadError(f"cannot read {path}: {error}") from None
    if isinstance(loaded, dict) and not all(isinstance(array, np.ndarray) for array in loaded.values()):
        raise LoadError(f"{path}: expected a .npz file, found an archive of other things than arrays")
    return loaded


def pack_arrays(values: Mapping[str, Any], *, archive: bool) -> bytes:
    """A .npz file, or a .npy file of the only value. None is left out, and bfloat16 widens to float32."""
    arrays = {name: np.asarray(value) for name, value in values.items() if value is not None}
    arrays = {name: array.astype(np.float32) if array.dtype.kind == "V" else array for name, array in arrays.items()}
    out = io.BytesIO()
    if archive:
        # numpy.savez would take a value named "file" for its own argument.
        with zipfile.ZipFile(out, "w") as members:
            for name, array in arrays.items():
                with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(arrays) == 1:
        np.save(out, next(iter(arrays.values())))
    else:
        raise RunError(f"a .npy file holds one array, and there are {len(arrays)} outputs: write a .npz file")
    return out.getvalue()
