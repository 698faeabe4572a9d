"""Gives freed memory back to the system.

glibc keeps freed blocks of up to 32 MiB, and seldom uses them again for PyTorch's aligned ones. A pass that makes a
copy of each weight in turn would so take as much memory as one that kept them all.
"""

import ctypes
import mmap
import sys
from pathlib import Path

# Pages that are given back cost a fault when they are used again.
_GROWTH_BETWEEN_TRIMS = 2**24

_USAGE = Path("/proc/self/statm")
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" and _USAGE.exists() else None
_least_resident = 0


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


def _resident_bytes() -> int:
    return int(_USAGE.read_bytes().split()[1]) * mmap.PAGESIZE
