"""Holds a file to the sizes that were asked for: it finds those that the model takes, and no trace yet does."""

import contextlib
import itertools
import math
import random
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy

from rushlight.errors import ExportError
from rushlight.exir.capture.examples import resized, size_along
from rushlight.exir.capture.integers import fitted
from rushlight.exir.ir.graph import Axis, Signature
from rushlight.exir.ir.paths import MOST_PATHS, Trace
from rushlight.exir.sizes.combining import Traced, where_any
from rushlight.exir.sizes.grids import evaluate
from rushlight.exir.sizes.probe import Probe
from rushlight.exir.sizes.rules import SizeRules

Sizes = dict[Axis, int]

# Of a longer range, this many sizes are taken from each end, from around the example, and evenly from all of it.
_MOST_LISTED = 2**14
_COMBINATIONS = 512
# The model runs on this many of each kind among the sizes that the file refuses.
_FEW = 4
# Of all combinations of sizes, to tell what share of them each trace adds.
_SAMPLES = 2048
# Every pair of two sizes is looked at, if neither has more values than this.
_GRID = 2048


@dataclass(frozen=True)
class _Line:
    """Axes that move together, each by its own step. A place on it counts steps from the example."""

    steps: dict[Axis, int]
    example: Sizes
    places: Sequence[int]

    @property
    def lead(self) -> Axis:
        return next(iter(self.steps))

    def sizes(self, place: Any) -> Sizes:
        return {axis: self.example[axis] + place * step for axis, step in self.steps.items()}

    def size(self, place: int) -> int:
        return self.sizes(place)[self.lead]


@dataclass(frozen=True)
class Gap:
    sizes: Sizes
    examples: list[Any]
    description: str

    def axes_to_freeze(self) -> Iterator[list[Axis]]:
        """The fewest first, and never all. Tracing takes no dynamic size for 1, be it an input's or one inside."""
        ones = [axis for axis, size in self.sizes.items() if size <= 1]
        numbers = sorted({axis[1] for axis in self.sizes if axis not in ones})
        yield from [ones] if numbers else []
        for number in numbers if len(numbers) > 1 else ():
            yield [axis for axis in self.sizes if axis in ones or axis[1] == number]


@dataclass
class Coverage:
    signature: Signature
    probe: Probe
    _accepted: dict[frozenset[tuple[Axis, int]], bool] = field(default_factory=dict)
    # For each gap among the samples: how many of them the file refused, and the share of those that the model took.
    _left: list[tuple[int, float]] = field(default_factory=list)

    def find_gap(self, traces: Sequence[Traced]) -> Gap | None:
        """If there is none, this warns of a range that the model shortens."""
        signature, rules = self.signature, where_any(traces)[0]
        example = {
            axis: size_along(signature.examples[axis[0]], axis[1]) for axis in [*signature.requests, *rules.axes]
        }
        fixed = {axis: traces[0].size(axis) for axis in example if axis not in rules.axes}
        is_admitted = rules.compiled()

        def file_takes(moved: Sizes) -> bool:
            sizes = example | moved
            return fixed.items() <= sizes.items() and is_admitted(sizes)

        def gap(moved: Sizes) -> Gap:
            at = " and ".join(f"{signature.describe(line.lead)} is {(example | moved)[line.lead]}" for line in lines)
            return Gap(example | moved, self._inputs(moved), f"the model takes another path where {at}")

        whole, parts = _lines(rules, signature, example)
        lines = whole
        if not file_takes({}):
            return gap({})
        refused = [moved for moved in _samples(whole) if not file_takes(moved)]
        if accepted := list(filter(self._model_takes, typical := _smallest(refused[: _FEW * _FEW]))):
            self._left.append((len(refused), len(accepted) / len(typical)))
            return gap(accepted[0])
        self._left.clear()
        taken = {}
        for line in [*whole, *parts]:
            taken[id(line)] = [place for place in line.places if file_takes(line.sizes(place))]
            if moved := next(filter(self._model_takes, _likeliest(line, taken[id(line)])), None):
                lines = [line]
                return gap(moved)
        combinations = _combinations(whole, [taken[id(line)] for line in whole])
        if moved := next(filter(self._model_takes, _smallest([m for m in combinations if not file_takes(m)])), None):
            return gap(moved)
        spots = _spots(traces, example, [(line, taken[id(line)]) for line in whole])
        if moved := next(filter(self._model_takes, itertools.filterfalse(file_takes, spots)), None):
            return gap(moved)
        _check_not_frozen(signature, fixed)
        for line in whole:
            _tell_of_ends(line, taken[id(line)], signature)
        return None

    def check_room(self, traces: Sequence[Trace]) -> None:
        """Refuses as soon as the last few traces have covered too little of what is left."""
        count = sum(len(trace.paths) for trace in traces)
        needed = 1.0
        if len(self._left) > _FEW:
            (before, _), (left, share) = self._left[-1 - _FEW], self._left[-1]
            needed = left * share / max((before - left) / _FEW, 1)
        if count + needed * count / len(traces) <= MOST_PATHS:
            return
        axes = [axis for axis in self.signature.requests if any(axis in trace.frozen for trace in traces[1:])]
        names = ", ".join(map(self.signature.describe, axes or self.signature.requests))
        lines = [f"the sizes that were asked of {names} need over {MOST_PATHS} paths, more than a file holds"]
        lines += [f"  {origin} needs a size as a plain number" for origin in {traces[-1].froze_at} - {None}]
        raise ExportError("\n".join([*lines, "Ask for fewer sizes, or write a loop over a size with tensors or scan"]))

    def _inputs(self, moved: Sizes) -> list[Any]:
        inputs = list(self.signature.examples)
        for (index, axis), size in moved.items():
            inputs[index] = resized(inputs[index], axis, size)
        return fitted(self.signature.examples, inputs)

    def _model_takes(self, moved: Sizes) -> bool:
        if (key := frozenset(moved.items())) not in self._accepted:
            self._accepted[key] = self.probe.accepts(self._inputs(moved))
        return self._accepted[key]


def _check_not_frozen(signature: Signature, fixed: Sizes) -> None:
    for group in signature.must_vary:
        axis = next(iter(group))
        if fixed.keys() >= set(group) and signature.requests[axis].max > max(signature.requests[axis].min, 1):
            raise ExportError(f"{signature.describe(axis)} was to be dynamic, but the model fixes it at {fixed[axis]}")


def _smallest(candidates: list[Sizes]) -> list[Sizes]:
    return sorted(candidates, key=lambda moved: math.prod(moved.values()))[:_FEW]


def _samples(lines: list[_Line]) -> list[Sizes]:
    """In no order. They are all combinations, if there are few."""
    generator = random.Random(0)
    if math.prod(len(line.places) for line in lines) <= _SAMPLES:
        points = list(itertools.product(*(line.places for line in lines)))
        generator.shuffle(points)
    else:
        points = [tuple(generator.choice(line.places) for line in lines) for _ in range(_SAMPLES)]
    return [dict(_sizes_at(lines, point)) for point in points]


def _sizes_at(lines: list[_Line], places: Sequence[int]) -> tuple[tuple[Axis, int], ...]:
    return tuple(item for line, place in zip(lines, places, strict=True) for item in line.sizes(place).items())


def _lines(rules: SizeRules, signature: Signature, example: Sizes) -> tuple[list[_Line], list[_Line]]:
    """Those along which the file lets sizes move, and their parts that the user may have meant to move alone.

    Axes are one size to the user if they have one Dim, or else the same number and the same size in the example.
    """
    asked: dict[Any, dict[Axis, int]] = defaultdict(dict)
    for axis, request in signature.requests.items():
        unnamed = axis if axis[1] < 0 else (axis[1], example[axis], axis in rules.axes)
        asked[request.name or unnamed][axis] = request.step

    def symbols(group: Iterable[Axis]) -> set[Any]:
        return {symbol for axis in group if axis in rules.axes for symbol in rules.axes[axis].free_symbols}

    clusters: list[list[dict[Axis, int]]] = []
    for group in asked.values():
        linked = [cluster for cluster in clusters if symbols(group) & symbols(itertools.chain(*cluster))]
        clusters = [cluster for cluster in clusters if cluster not in linked] + [[*itertools.chain(*linked), group]]

    # A long range is only sampled, but a size that a condition names is never left out.
    numbers = {abs(int(number)) for condition in rules.conditions for number in condition.atoms(sympy.Integer)}

    def line(steps: dict[Axis, int], least: int) -> _Line:
        requests = {axis: signature.requests[axis] for axis in steps}
        first = max(-((example[a] - max(r.min, least)) // steps[a]) for a, r in requests.items())
        last = min((r.max - example[a]) // steps[a] for a, r in requests.items())
        named = {(number - example[a]) // steps[a] + near for a in steps for number in numbers for near in (-1, 0, 1)}
        return _Line(
            steps, example, sorted({*_places(first, last), *(place for place in named if first <= place <= last)})
        )

    def step_in_file(axis: Axis) -> int:
        size = rules.axes[axis]
        point = rules.point_of(signature.examples)
        return max(int(size.subs({symbol: value + 1 for symbol, value in point.items()})) - example[axis], 1)

    # A Dim starts at 0 unless told otherwise, which nobody means. A part alone at 1 would merely broadcast.
    whole = [
        line(cluster[0] if len(cluster) == 1 else {a: step_in_file(a) for a in itertools.chain(*cluster)}, least=1)
        for cluster in clusters
    ]
    return whole, [line(group, least=2) for cluster in clusters if len(cluster) > 1 for group in cluster]


def _places(first: int, last: int) -> Sequence[int]:
    every = range(first, last + 1)
    near = range(max(first, -_MOST_LISTED // 2), min(last + 1, _MOST_LISTED // 2))
    return sorted({*every[:_MOST_LISTED], *every[-_MOST_LISTED:], *near, *every[:: len(every) // _MOST_LISTED | 1]})


def _likeliest(line: _Line, taken: list[int]) -> list[Sizes]:
    """Of the sizes that the file refuses, those that a model is likeliest to take."""
    refused = sorted({*line.places} - {*taken})
    # A model that takes few sizes takes round ones, or those of its other inputs.
    roundest = sorted(refused, key=lambda place: -math.gcd(line.size(place), line.size(0)))
    others = [place for place in refused if line.size(place) in line.example.values()]
    above, below = [place for place in refused if place > 0], [place for place in refused if place < 0]
    likeliest = {*roundest[:_FEW], *others, *above[:2], *below[-2:], *below[:1], *refused[len(refused) // 2 :][:1]}
    return [line.sizes(place) for place in sorted(likeliest)]


def _tell_of_ends(line: _Line, taken: list[int], signature: Signature) -> None:
    if len(taken) > 1 and (taken[0], taken[-1]) != (line.places[0], line.places[-1]):
        message = f"{_asked(line, signature)}, but the model runs only {_listed(line, taken)}, and so does the file"
        warnings.warn(message, stacklevel=2)


def _combinations(lines: list[_Line], taken: list[list[int]]) -> list[Sizes]:
    """Of sizes that the file takes one at a time, and often of their ends."""
    choose = random.Random(0).choice
    combinations = []
    for _ in range(_COMBINATIONS if len(lines) > 1 and all(taken) else 0):
        places = [choose([own[0], own[-1], choose(own), choose(own)]) for own in taken]
        if choose([True, False]):  # Sizes that are equal are a case of their own to many models.
            size = lines[0].size(places[0])
            equal = [(size - line.size(0)) // line.steps[line.lead] for line in lines]
            places = [
                a if a in own and choose([True, False]) else b for a, b, own in zip(equal, places, taken, strict=True)
            ]
        combinations.append(_sizes_at(lines, places))
    return [dict(items) for items in dict.fromkeys(combinations)]


def _spots(traces: Sequence[Traced], example: Sizes, lines: list[tuple[_Line, list[int]]]) -> Iterator[Sizes]:
    """Where a condition on two sizes fails. That may be so at one of a million, as at a model's native resolution."""
    for pair in itertools.combinations([(line, taken) for line, taken in lines if taken], 2):
        (down, rows), (across, columns) = [(line, np.array(own[:: len(own) // _GRID + 1])) for line, own in pair]
        sizes = example | down.sizes(rows[:, None]) | across.sizes(columns)
        is_square = np.equal(sizes[down.lead], sizes[across.lead])
        for rules in (trace.rules for trace in traces):
            point = {s: (sizes[axis] - offset) // scale for s, (axis, scale, offset) in rules.definitions.items()}
            for condition in (item for item in rules.conditions if len(item.free_symbols) > 1):
                with contextlib.suppress(NotImplementedError):
                    fails = np.broadcast_to(~evaluate(condition, point), is_square.shape)
                    for places in np.flatnonzero(fails & is_square), np.flatnonzero(fails):
                        for place in places[[0, len(places) // 2]] if len(places) else ():
                            row, column = divmod(place, len(columns))
                            yield down.sizes(int(rows[row])) | across.sizes(int(columns[column]))


def _asked(line: _Line, signature: Signature) -> str:
    first, last = line.size(line.places[0]), line.size(line.places[-1])
    return f"{signature.describe(line.lead)} was to run from {first} to {last}"


def _listed(line: _Line, taken: list[int]) -> str:
    kept = {*taken}
    runs = [[*map(line.size, run)] for is_taken, run in itertools.groupby(line.places, kept.__contains__) if is_taken]
    texts = [f"at {run[0]}" if len(run) == 1 else f"from {run[0]} to {run[-1]}" for run in runs]
    return ", ".join(texts if len(texts) <= _FEW else [*texts[: _FEW - 1], "...", texts[-1]]) or "at the example's size"
