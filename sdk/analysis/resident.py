"""This process's memory, as each system reports it."""

import contextlib
import ctypes
import sys
from pathlib import Path


class _MemoryCounters(ctypes.Structure):
    """Windows' PROCESS_MEMORY_COUNTERS."""

    _fields_ = (
        ("size", ctypes.c_uint32),
        ("faults", ctypes.c_uint32),
        ("peak_working_set", ctypes.c_size_t),
        ("others", ctypes.c_size_t * 7),
    )


def reset_peak_memory() -> int:
    """Lowers the peak to what is resident now, which only Linux can. Returns the peak."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_bytes(b"5")
    return peak_memory()


def peak_memory() -> int:
    """The most that the process has had resident, mapped files included."""
    if sys.platform == "win32":
        counters, own = _MemoryCounters(), ctypes.c_void_p(-1)
        if not ctypes.windll.kernel32.K32GetProcessMemoryInfo(own, ctypes.byref(counters), ctypes.sizeof(counters)):
            raise ctypes.WinError()
        return int(counters.peak_working_set)
    if sys.platform == "linux":  # where getrusage starts at the parent process's peak
        with contextlib.suppress(OSError):  # A sandbox may have no /proc.
            lines = Path("/proc/self/status").read_bytes().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith(b"VmHWM")) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
