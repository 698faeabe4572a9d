"""Holds a file to the sizes that were asked for: it takes all that the model takes, or the export fails."""

import itertools
import math
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.errors import ExportError
from rushlight.exir.capture.examples import resized, size_along
from rushlight.exir.ir.graph import Axis, Signature
from rushlight.exir.sizes.probe import Probe
from rushlight.exir.sizes.rules import SizeRules

Sizes = dict[Axis, int]

# Of a longer range, this many sizes are taken from each end, from around the example, and evenly from all of it.
_MOST_LISTED = 2**14
_COMBINATIONS = 512
# The model runs on this many of each kind among the sizes that the file refuses.
_FEW = 4
_ADVICE = "ask only for sizes that take one path, or use torch.cond where the model branches on them"


@dataclass(frozen=True)
class _Line:
    """Axes that move together, each by its own step. A place on it counts steps from the example."""

    steps: dict[Axis, int]
    example: Sizes
    places: Sequence[int]

    @property
    def lead(self) -> Axis:
        return next(iter(self.steps))

    def sizes(self, place: int) -> Sizes:
        return {axis: self.example[axis] + place * step for axis, step in self.steps.items()}

    def size(self, place: int) -> int:
        return self.sizes(place)[self.lead]


def check_coverage(rules: SizeRules, signature: Signature, probe: Probe) -> None:
    example = {axis: size_along(signature.examples[axis[0]], axis[1]) for axis in [*signature.requests, *rules.axes]}
    _check_example(rules, signature)
    is_admitted = rules.compiled()

    def file_takes(moved: Sizes) -> bool:
        return all(axis in rules.axes or size == example[axis] for axis, size in moved.items()) and is_admitted(
            example | moved
        )

    def model_takes(moved: Sizes) -> bool:
        inputs = list(signature.examples)
        for (index, axis), size in moved.items():
            inputs[index] = resized(inputs[index], axis, size)
        return probe.accepts(inputs)

    whole, parts = _lines(rules, signature, example)
    taken = {}
    for line in [*whole, *parts]:
        taken[id(line)] = [place for place in line.places if file_takes(line.sizes(place))]
        _check_line(line, taken[id(line)], signature, model_takes)
    for line in whole:
        _tell_of_ends(line, taken[id(line)], signature)
    refused = [moved for moved in _combinations(whole, [taken[id(line)] for line in whole]) if not file_takes(moved)]
    for moved in sorted(refused, key=lambda moved: math.prod(moved.values()))[:_FEW]:
        if model_takes(moved):
            sizes = " and ".join(f"{signature.describe(line.lead)} is {moved[line.lead]}" for line in whole)
            raise ExportError(f"the model takes another path where {sizes}, so the file would refuse that: {_ADVICE}")


def _check_example(rules: SizeRules, signature: Signature) -> None:
    example = rules.point_of(signature.examples)
    if not rules.admits(example):
        needs = [rules.describe(condition, signature) for condition in rules.violated(example)]
        raise ExportError(
            "the model takes another path at the example's sizes than at those near it"
            + (f", where {' and '.join(needs)}" if needs else "")
            + ": ask only for sizes that take one path, and give an example with typical ones"
        )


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

    def line(steps: dict[Axis, int], least: int) -> _Line:
        requests = {axis: signature.requests[axis] for axis in steps}
        first = max(-((example[a] - max(r.min, least)) // steps[a]) for a, r in requests.items())
        last = min((r.max - example[a]) // steps[a] for a, r in requests.items())
        return _Line(steps, example, _places(first, last))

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


def _check_line(line: _Line, taken: list[int], signature: Signature, model_takes: Callable[[Sizes], bool]) -> None:
    refused = sorted({*line.places} - {*taken})
    # A model that takes few sizes takes round ones, or those of its other inputs.
    roundest = sorted(refused, key=lambda place: -math.gcd(line.size(place), line.size(0)))
    others = [place for place in refused if line.size(place) in line.example.values()]
    above, below = [place for place in refused if place > 0], [place for place in refused if place < 0]
    likeliest = {*roundest[:_FEW], *others, *above[:2], *below[-2:], *below[:1], *refused[len(refused) // 2 :][:1]}
    for place in sorted(likeliest):
        if model_takes(line.sizes(place)):
            raise ExportError(
                f"{_asked(line, signature)}, but the model takes one path only {_listed(line, taken)}. It also runs "
                f"at {line.size(place)}, which the file would refuse: {_ADVICE}"
            )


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
        pairs = zip(lines, places, strict=True)
        combinations.append(tuple(item for line, place in pairs for item in line.sizes(place).items()))
    return [dict(items) for items in dict.fromkeys(combinations)]


def _asked(line: _Line, signature: Signature) -> str:
    first, last = line.size(line.places[0]), line.size(line.places[-1])
    return f"{signature.describe(line.lead)} was to run from {first} to {last}"


def _listed(line: _Line, taken: list[int]) -> str:
    kept = {*taken}
    runs = [[*map(line.size, run)] for is_taken, run in itertools.groupby(line.places, kept.__contains__) if is_taken]
    texts = [f"at {run[0]}" if len(run) == 1 else f"from {run[0]} to {run[-1]}" for run in runs]
    return ", ".join(texts if len(texts) <= _FEW else [*texts[: _FEW - 1], "...", texts[-1]]) or "at the example's size"
