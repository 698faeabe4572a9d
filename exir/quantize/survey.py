"""Fills the menu, by packing the weights in one mode at a time and measuring what each layer then does."""

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Collection

from torch import fx

from rushlight.exir.quantize.calibration import held_out
from rushlight.exir.quantize.costs import Costs
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.job import Job, Jobs, Key, Plan, module_of
from rushlight.exir.quantize.lookalikes import is_blank, lookalikes, louder
from rushlight.exir.quantize.menu import Menu, Option
from rushlight.exir.quantize.outputs import interleaved
from rushlight.exir.quantize.report import FLOAT
from rushlight.exir.quantize.sensitivity import Sensitivity, sensitivities

_INPUTS = 3
# Four bits give a layer 10 to 200 times the variance of eight.
_LEAST_GROWTH = 10


class Survey:
    """A weight that no input reaches is not on the menu. Those of the `calibrated` jobs may be static."""

    def __init__(self, jobs: Jobs, calibrated: Collection[Job], most_error: float) -> None:
        self._jobs, self.menu = jobs, Menu()
        self._calls = interleaved({job: _inputs_of(job) for job in jobs.values()})
        self._found: dict[str, dict[fx.Node, Sensitivity]] = {}
        self._reached = self._measure("int16", jobs.uniform("int16"))
        results = {node: found.results for node, found in self._reached.items()}
        self._costs = {job: Costs(job, results) for job in jobs.values()}
        self._layers: dict[Key, list[tuple[Job, fx.Node]]] = defaultdict(list)
        self._float_time: dict[Job, float] = defaultdict(float)
        for job, node, key in jobs.layers():
            self._layers[key].append((job, node))
            if node in self._reached:
                self._float_time[job] += self._costs[job].of(node, None).time
        self._float_bytes = sum(self._costs[job].of(node, None).bytes for (job, node), *_ in self._layers.values())
        keys = [key for key, own in self._layers.items() if all(node in self._reached for _, node in own)]
        self.menu.options = {key: {FLOAT: self._option(key, FLOAT, 0)} for key in keys}

        self._add("int16", keys)
        self._add("int8", keys)
        self._add_static(calibrated)
        self._add_int4(most_error)

    def losses(self, plan: Plan) -> dict[str, float]:
        """By module, worst first."""
        losses: dict[str, float] = defaultdict(float)
        for key, mode in plan.items():
            for _, node in self._layers[key]:
                if (found := self._found.get(mode, {}).get(node)) and found.losses:
                    losses[module_of(node)] = max(losses[module_of(node)], *found.losses)
        return dict(sorted(losses.items(), key=lambda item: -item[1]))

    def _measure(self, mode: str, keys: Collection[Key]) -> dict[fx.Node, Sensitivity]:
        if mode not in self._found:
            self._jobs.pack(dict.fromkeys(keys, mode), refines=False)
            self._found[mode] = sensitivities(self._calls, f"Trying {mode}") if keys else {}
        return self._found[mode]

    def _add(self, mode: str, keys: Collection[Key]) -> None:
        found = self._measure(mode, keys)
        for key in keys:
            each = [found[node].variances for _, node in self._layers[key] if node in found]
            variance = sum(map(statistics.fmean, filter(None, each)))
            self.menu.options[key][mode] = self._option(key, mode, variance)

    def _add_static(self, calibrated: Collection[Job]) -> None:
        """Only where it is faster than scaling on the fly, since it clips."""
        # The inputs that it is tried on widen the ranges only afterwards, or nothing would be clipped.
        parts = {job: held_out(job.calibration, _real_count(job)) for job in calibrated}
        for job, (rest, _) in parts.items():
            self._jobs.observe(job, rest)
        options = self.menu.options
        keys = [key for key in options if all(job.seen for job, _ in self._layers[key])]
        self._add(STATIC, [key for key in keys if self._option(key, STATIC, 0).time < options[key]["int8"].time])
        for job, (_, tried) in parts.items():
            self._jobs.observe(job, tried)

    def _add_int4(self, most_error: float) -> None:
        """Rounding to 4 bits is slow, so it is tried only where it would be chosen if it went as well as it can."""
        for key, own in self.menu.options.items():
            own["int4"] = self._option(key, "int4", own["int8"].variance * _LEAST_GROWTH)
        hopeful = [key for key, mode in self.menu.best(most_error).items() if mode == "int4"]
        for own in self.menu.options.values():
            own["int4"] = dataclasses.replace(own["int4"], variance=math.inf)
        self._add("int4", hopeful)

    def _option(self, key: Key, mode: str, variance: float) -> Option:
        """Each method counts alike, however long it takes."""
        time = 0.0
        for job, node in self._layers[key]:
            chosen = None if mode == FLOAT else self._jobs.choose(job, node, mode)
            cost = self._costs[job].of(node, chosen[1] if chosen else None)
            time += cost.time / (self._float_time[job] or 1) / len(self._jobs)
        return Option(chosen[1].name if chosen else FLOAT, time, cost.bytes / self._float_bytes, variance)


def _real_count(job: Job) -> int:
    return max(min(_INPUTS, len(job.batches) // 2), 1)


def _inputs_of(job: Job) -> list[list[object]]:
    real = [inputs for inputs in held_out(job.batches, _real_count(job))[1] if not is_blank(inputs)]
    real += louder(real, among=job.batches) if len(job.batches) > 1 else []
    made_up = lookalikes(job.exact, job.batches[:1], range(_INPUTS - len(real))) if len(real) < _INPUTS else []
    return [*real, *made_up] or job.batches[:1]
