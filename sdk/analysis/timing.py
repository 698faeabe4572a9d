"""Repeats runs, and measures their latency and the process's memory."""

import contextlib
import resource
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rushlight.sdk.analysis.inputs import Inputs
from rushlight.sdk.analysis.memory import planned_bytes
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.modules import Record

_FEWEST_RUNS = 3


@dataclass(frozen=True)
class Schedule:
    """How often to run: `runs` times, or else for about `seconds`. `progress` is told the share that is done."""

    runs: int | None = None
    seconds: float = 1.0
    progress: Callable[[float], None] = lambda share: None

    def rounds(self, most: int) -> Iterator[int]:
        start, done, share = time.perf_counter(), 0, 0.0
        while share < 1:
            yield done
            done += 1
            by_time = max((time.perf_counter() - start) / self.seconds, done / most)
            share = done / self.runs if self.runs else min(by_time, done / _FEWEST_RUNS)
            self.progress(min(share, 1))


def bench(model: Model, inputs: Inputs, schedule: Schedule) -> Record:
    """The first run is timed together with the load, and is left out of the percentiles."""
    method, values = model.plan.name, inputs.copies()
    idle = _reset_peak_memory()
    start = time.perf_counter()
    module = model.load()
    loaded = time.perf_counter()
    module.run(method, values)
    first = time.perf_counter()
    times = []
    for _ in schedule.rounds(most=10_000):
        before = time.perf_counter()
        module.run(method, values)
        times.append(1000 * (time.perf_counter() - before))
    peak = _peak_memory()
    percentiles = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    return {
        "path": str(model.path),
        "method": method,
        **inputs.fields(),
        "threads": model.threads,
        "runs": len(times),
        "latency_ms": {name: float(np.percentile(times, rank)) for name, rank in percentiles.items()},
        "load_ms": 1000 * (loaded - start),
        "first_result_ms": 1000 * (first - start),
        "peak_memory_bytes": max(0, peak - idle),
        "process_memory_bytes": peak,
        "planned_bytes": planned_bytes(model.plan),
    }


def _reset_peak_memory() -> int:
    with contextlib.suppress(OSError):  # only Linux can
        Path("/proc/self/clear_refs").write_text("5")
    return _peak_memory()


def _peak_memory() -> int:
    """The most that the process has had resident, mapped files included."""
    if sys.platform == "linux":  # where getrusage starts at the parent process's peak
        line = next(line for line in Path("/proc/self/status").read_bytes().splitlines() if line.startswith(b"VmHWM"))
        return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
