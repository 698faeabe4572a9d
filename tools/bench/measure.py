"""Time, memory and agreement, measured in the current process."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Arrays = list[Any]

# As a share of the largest output.
TOLERANCE = 1e-4


def median_seconds(call: Callable[[], object], *, duration: float = 1.0) -> float:
    """Calls for about `duration`, and at least five times. The first fifth of the calls is the warm-up."""
    times: list[float] = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or len(times) < 5:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :])


def relative_error(actual: Arrays, expected: Arrays) -> float:
    """The largest difference, as a share of its output's largest value. Infinite for a NaN or a wrong shape."""
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return math.inf
    errors = [np.abs(a - e).max() / np.abs(e).max() for a, e in zip(actual, expected, strict=True)]
    return math.inf if np.isnan(errors).any() else float(max(errors))


def peak_bytes() -> int:
    """The most memory that the process has had resident, mapped files included."""
    # getrusage would not do: its maximum survives exec, and so starts at the parent's.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].removesuffix("kB")) * 1024


def reset_peak_bytes() -> None:
    """Lowers the peak to what is resident now."""
    Path("/proc/self/clear_refs").write_text("5")
