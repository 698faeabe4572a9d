"""Gives freed memory back to the system.

glibc keeps freed blocks of up to 32 MiB, and seldom uses them again for PyTorch's aligned ones. A pass that makes a
copy of each weight in turn would so take as much memory as one that kept them all.
"""

import ctypes
import io
import mmap
import sys
from pathlib import Path

# Pages that are given back cost a fault when they are used again.
_GROWTH_BETWEEN_TRIMS = 2**25

_USAGE = Path("/proc/self/statm")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" and _USAGE.exists() else None
_least_resident = 0
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def trim_heap(always: bool = False) -> None:
    """Costs next to nothing, unless the process has grown. Before a large allocation it is worth it `always`."""
    global _least_resident
    if _malloc_trim is None:
        return
    resident = _resident_bytes()
    _least_resident = min(_least_resident, resident)
    if always or resident > _least_resident + _GROWTH_BETWEEN_TRIMS:
        _malloc_trim(ctypes.c_size_t(0))
        _least_resident = _resident_bytes()


def stream_to_fill(size: int) -> io.BytesIO:
    """Its bytes are undefined, and take memory only as they are written.

    A stream that grew would at times be copied to another place in the heap, and `bytes(size)` may be zeroed at once.
    """
    return io.BytesIO(_new_bytes(None, size))


def _resident_bytes() -> int:
    return int(_USAGE.read_bytes().split()[1]) * mmap.PAGESIZE
