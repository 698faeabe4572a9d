"""Checks the quantized methods as a whole, on inputs that were not used to rank or to round their layers."""

import math
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from rushlight.exir.capture.oracle import Memory
from rushlight.exir.quantize.calibration import cut_up, held_out
from rushlight.exir.quantize.errors import loss_of
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.job import Job
from rushlight.exir.quantize.lookalikes import is_blank, lookalikes, louder
from rushlight.exir.quantize.outputs import Call, Reader, in_turn, interleaved
from rushlight.progress import track

_CHECKS = 12
# With fewer real inputs than this, made-up ones join them.
_FEWEST_REAL = 6
# Another draw is within so many of the sample's deviations 199 times in 200, by Student's t for 12.
_DEVIATIONS = 3.2
# Real inputs differ more than made-up ones do, and fixed ranges clip more of one that is a little unlike the others.
_WIDENING_OF_MADE_UP, _WIDENING_OF_CLIPPING = 1.25, 1.5
# A single number can be as near to 0 as it likes, and no format would do if that counted in full.
_MOST_OVER_THE_WORST = 3.0
# For what the spread can't show: the inputs to come differ from these by more than these do from each other.
_MARGIN_OF_REAL, _MARGIN_OF_MADE_UP, _MARGIN_OF_THE_SAME = 1.03, 1.08, 2.0
# Those of made-up inputs that something was chosen with are below this.
_FIRST_SEED = 100


class Verdict(NamedTuple):
    worst: float  # Of any output, on any of the inputs.
    bound: float  # What the error of another input should stay under.


class Inputs(NamedTuple):
    """Those that one method is checked on."""

    real: list[list[Any]]
    made_up: list[list[Any]]
    others: list[list[Any]]  # The example, or a loud batch. They are no fair draw, but must be within the budget too.

    @property
    def margin(self) -> float:
        return _MARGIN_OF_MADE_UP if self.made_up else _MARGIN_OF_REAL if self.real else _MARGIN_OF_THE_SAME

    def bound(self, errors: list[float], clips: bool) -> float:
        """From an output's error on each input. The logarithms of those of fair draws are taken to be normal."""
        widening = _WIDENING_OF_CLIPPING if clips else _WIDENING_OF_MADE_UP if self.made_up else 1
        drawn = [error for error in errors[: len(self.real) + len(self.made_up)] if error > 0]
        likely = 0.0
        if len(drawn) > 1:
            logarithms = list(map(math.log, drawn))
            likely = math.exp(statistics.fmean(logarithms) + _DEVIATIONS * widening * statistics.stdev(logarithms))
        # For a tail that is longer than that.
        beyond = 2 * max(errors) - statistics.median(errors)
        return max(beyond, min(likely, _MOST_OVER_THE_WORST * max(errors))) * self.margin


def hold_out(job: Job) -> Inputs:
    """Leaves the job the rest of its calibration."""
    if len(job.calibration) < 2 * _CHECKS:
        job.calibration = cut_up(job.calibration, job.exact, job.lowered._signature, 2 * _CHECKS)
    job.calibration, held = held_out(job.calibration, min(_CHECKS, len(job.calibration) // 2))
    job.batches = [batch.inputs for batch in job.calibration] or job.batches
    real = [batch.inputs for batch in held]
    loud = louder(real, among=[*job.batches, *real])
    if len(real) >= _FEWEST_REAL:
        return Inputs(real, [], loud)
    made_up = lookalikes(job.exact, real or job.batches, range(_FIRST_SEED, _FIRST_SEED + _CHECKS - len(real)))
    known = [inputs for inputs in job.batches if not (is_blank(inputs) and made_up)]
    return Inputs(real, made_up, [*known[:1], *loud])


class Examiner:
    def __init__(self, inputs: dict[Job, Inputs]) -> None:
        self._inputs = inputs
        self._calls = interleaved({job: [*own.real, *own.made_up, *own.others] for job, own in inputs.items()})
        self._expected = list(track(in_turn(self._calls, _run_exact), "Running in float", len(self._calls)))

    def check(self, hopeless: float) -> Verdict:
        """Of the jobs as they are packed now. It stops at an error that is `hopeless`."""
        errors: dict[tuple[Job, object], list[float]] = defaultdict(list)
        runs = track(in_turn(self._calls, _run_rounded), "Checking the error", len(self._calls))
        for call, expected, values in zip(self._calls, self._expected, runs, strict=True):
            for name, wanted in expected.items():
                errors[call.job, name].append(error := loss_of(values.get(name), wanted))
                if error > hopeless:
                    return Verdict(error, error * self._inputs[call.job].margin)
        clips = any(choice.name == STATIC for job in self._inputs for _, choice in job.choices.values())
        bounds = [self._inputs[job].bound(own, clips) for (job, _), own in errors.items()]
        return Verdict(max(map(max, errors.values()), default=0), max(bounds, default=0))

    def __str__(self) -> str:
        real, made_up = (sum(len(own[part]) for own in self._inputs.values()) for part in (0, 1))
        parts = [f"{real} held-out"] * bool(real) + [f"{made_up} made-up"] * bool(made_up)
        return f"{' and '.join(parts)} inputs" if parts else "the example, since no other input could be made up"


def _run_exact(call: Call, memory: Memory) -> tuple[dict[object, Any], Memory]:
    return Reader(call.job).read(call.job.exact, call.inputs, memory)


def _run_rounded(call: Call, memory: Memory) -> tuple[dict[object, Any], Memory]:
    return Reader(call.job).read(call.job.rounded, call.inputs, memory)
