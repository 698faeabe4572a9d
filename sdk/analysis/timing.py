"""Repeats runs, and measures their latency and the process's memory."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rushlight.errors import RunError
from rushlight.runtime import Module, Trace
from rushlight.sdk.analysis.inputs import Inputs
from rushlight.sdk.analysis.memory import planned_bytes
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.resident import peak_memory, reset_peak_memory
from rushlight.sdk.modules import Record

_FEWEST_RUNS = 3


@dataclass(frozen=True)
class Schedule:
    """How often to run: `runs` times, or else for about a second. `progress` is told the share that is done."""

    runs: int | None = None
    progress: Callable[[float], None] = lambda share: None

    def rounds(self, most: int) -> Iterator[int]:
        start, done, share = time.perf_counter(), 0, 0.0
        while share < 1:
            yield done
            done += 1
            by_time = max(time.perf_counter() - start, done / most)
            share = done / self.runs if self.runs else min(by_time, done / _FEWEST_RUNS)
            self.progress(min(share, 1))


class Repeater:
    """Runs a method again and again on the same inputs."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        self._model, self._inputs, self._values = model, inputs, inputs.copies(model)
        self._has_run = False

    def seconds(self, module: Module, trace: Trace | None = None) -> float:
        method, timeout = self._model.plan.name, self._model.timeout
        start = time.perf_counter()
        try:
            module.run(method, self._values, timeout, trace=trace)
        except RunError:
            if not self._has_run:
                raise
            # The runs so far may have filled a cache. A reset before each run would cool the memory.
            module.reset()
            self._values, self._has_run = self._inputs.copies(self._model), False
            return self.seconds(module, trace)
        self._has_run = True
        return time.perf_counter() - start


def bench(model: Model, inputs: Inputs, schedule: Schedule) -> Record:
    """The first run is timed together with the load, and is left out of the percentiles."""
    method, repeater = model.plan.name, Repeater(model, inputs)
    idle = reset_peak_memory()
    start = time.perf_counter()
    module = model.load()
    loaded = time.perf_counter()
    repeater.seconds(module)
    first = time.perf_counter()
    times = [1000 * repeater.seconds(module) for _ in schedule.rounds(most=10_000)]
    peak = peak_memory()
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
