"""Times contestants in short turns, so that whatever slows the machine slows them all."""

import random
import signal
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from .measure import Arrays, peak_bytes, reset_peak_bytes
from .rounds import Limits, take_rounds
from .worker import new_worker

T = TypeVar("T")
# Its first stage imports an engine, and is not measured. The second opens a model, and the third runs it.
Contestant = Callable[[], Callable[[], Callable[[], Arrays]]]

_ROUND_SECONDS = 2.0
_LEAST_TURNS = 3
_TURN_SECONDS = 0.03
# Refilling the processor's caches is a negligible part of a call that is longer than this.
_LONG_CALL_SECONDS = 0.1


@dataclass(frozen=True)
class Figures:
    round_seconds: list[float]
    # From opening the model to the first output.
    first_result_seconds: float
    peak_bytes: int
    # The peak, less what the process held before it opened the model.
    growth_bytes: int
    # Of each round's first call and last.
    outputs: list[Arrays]

    @property
    def seconds(self) -> float:
        return statistics.geometric_mean(self.round_seconds)


class _Lane:
    """A contestant's part of one round. It lives in a worker, as `_Lane.current`."""

    current: "_Lane"

    def __init__(self, contestant: Contestant) -> None:
        self._load = contestant()
        self._turns: list[float] = []

    def load(self) -> None:
        reset_peak_bytes()
        self._bytes_before = peak_bytes()
        start = time.perf_counter()
        self._run = self._load()
        first = self._run()
        self._first_result = time.perf_counter() - start
        self._first = [output.copy() for output in first]

    def _timed_call(self) -> float:
        start = time.perf_counter()
        self._last = self._run()
        return time.perf_counter() - start

    def turn(self) -> None:
        warm_up, times = self._timed_call(), []
        deadline = time.perf_counter() + _TURN_SECONDS
        while warm_up < _LONG_CALL_SECONDS and time.perf_counter() < deadline:
            times.append(self._timed_call())
        self._turns.append(statistics.median(times or [warm_up]))

    def figures(self) -> Figures:
        peak, seconds = peak_bytes(), statistics.geometric_mean(self._turns)
        return Figures([seconds], self._first_result, peak, peak - self._bytes_before, [self._first, self._last])


def _enter(contestant: Contestant) -> None:
    _Lane.current = _Lane(contestant)


def _in_lane(method: Callable[[_Lane], T]) -> T:
    return method(_Lane.current)


def _play_round(contestants: Mapping[str, Contestant]) -> dict[str, Figures]:
    """In new processes, since where its memory happens to lie can slow a process for life."""
    with ThreadPoolExecutor(len(contestants)) as threads, ExitStack() as stack:
        workers = {name: stack.enter_context(new_worker()) for name in contestants}
        list(threads.map(lambda name: workers[name].call(_enter, contestants[name]), contestants))

        def in_turn(method: Callable[[_Lane], None]) -> None:
            for worker in random.sample(list(workers.values()), len(workers)):
                worker.call(_in_lane, method)

        in_turn(_Lane.load)
        deadline, turns = time.monotonic() + _ROUND_SECONDS, 0
        while turns < _LEAST_TURNS or time.monotonic() < deadline:
            in_turn(_Lane.turn)
            turns += 1
        figures = {name: worker.call(_in_lane, _Lane.figures) for name, worker in workers.items()}
        for worker in workers.values():
            worker.send_signal(signal.SIGKILL)  # Unloading torch would lengthen every round.
        return figures


def summarize(rounds: list[Figures]) -> Figures:
    """The median time to the first result, and the most memory."""
    return Figures(
        [seconds for each in rounds for seconds in each.round_seconds],
        statistics.median(each.first_result_seconds for each in rounds),
        max(each.peak_bytes for each in rounds),
        max(each.growth_bytes for each in rounds),
        [outputs for each in rounds for outputs in each.outputs],
    )


def race(contestants: Mapping[str, Contestant], pairs: Iterable[tuple[str, str]], limits: Limits) -> dict[str, Figures]:
    """`pairs` names those whose ratio of speeds is wanted."""
    rounds = []

    def play() -> dict[str, float]:
        rounds.append(_play_round(contestants))
        return {name: figures.seconds for name, figures in rounds[-1].items()}

    take_rounds(play, pairs, limits)
    return {name: summarize([each[name] for each in rounds]) for name in contestants}
