"""Runs the engines in turn, each time in a new process, so that none is slowed by another's threads or memory."""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from .engines import ENGINES, Loader
from .measure import median_seconds, peak_bytes, relative_error, reset_peak_bytes
from .prepare import Case

T = TypeVar("T")
Start = Callable[[int], Loader]


@dataclass(frozen=True)
class Figures:
    latency_seconds: float
    # From opening the file to the first output.
    first_result_seconds: float
    peak_bytes: float
    # The peak, less what the process held before it opened the file.
    growth_bytes: float
    error: float


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, but got {text!r}")
    return int(text)


def _send_output_to(path: str) -> None:
    log = os.open(path, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """The engines print a great deal, from C++ too, so that is shown only when the call fails."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.NamedTemporaryFile("r") as log, ProcessPoolExecutor(1, spawn, _send_output_to, (log.name,)) as pool:
        call = pool.submit(function, *arguments)
        if call.exception():
            print(log.read(), file=sys.stderr)
        return call.result()


def _turn(engine: str, start_engine: Start, case: Case, threads: int) -> Figures:
    load = start_engine(threads)
    reset_peak_bytes()
    bytes_before = peak_bytes()
    start = time.perf_counter()
    run = load(case.files[engine])
    first = run(case.inputs)
    first_result = time.perf_counter() - start
    latency = median_seconds(lambda: run(case.inputs))
    peak = peak_bytes()
    error = max(relative_error(outputs, case.expected) for outputs in (first, run(case.inputs)))
    return Figures(latency, first_result, peak, peak - bytes_before, error)


def summarize(rounds: list[Figures]) -> Figures:
    """Median times, and the worst memory and error."""
    return Figures(
        statistics.median(r.latency_seconds for r in rounds),
        statistics.median(r.first_result_seconds for r in rounds),
        max(r.peak_bytes for r in rounds),
        max(r.growth_bytes for r in rounds),
        max(r.error for r in rounds),
    )


def race(case: Case, threads: int, rounds: int, starts: Mapping[str, Start] | None = None) -> dict[str, Figures]:
    """`starts` stands in for the engines' own."""
    starts = starts or {name: engine.start for name, engine in ENGINES.items()}
    turns: dict[str, list[Figures]] = {engine: [] for engine in case.files}
    order = list(turns)
    for _ in range(rounds):
        for engine in order:
            turns[engine].append(in_new_process(_turn, engine, starts[engine], case, threads))
        order = [*order[1:], order[0]]
    return {engine: summarize(figures) for engine, figures in turns.items()}
