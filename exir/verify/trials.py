"""The inputs on which a method is checked."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from rushlight.exir.capture.variations import (
    MILD,
    Variation,
    bold,
    extremes,
    next_number,
    other_number,
    padded,
    scaled,
    shuffled,
    unchanged,
    unpadded,
    varied,
)
from rushlight.exir.ir.closeness import is_inexact, is_near
from rushlight.exir.ir.paths import Forced, Path
from rushlight.exir.lowering import Lowered
from rushlight.exir.sizes.rules import Point

# The upper bounds are tried too, if the inputs then have no more elements than this, or than four examples.
_CHEAP_ELEMENTS = 4096
_SEARCH_STEPS = 32


def _shifted(steps: float) -> Variation:
    def vary(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        return scaled(x, generator) + steps * x.abs().max().clamp(min=1) if x.is_floating_point() else x

    return vary


# Between them, they let a threshold pass nothing, a little, most and all.
_SEARCHES = [_shifted(sign * steps) for steps in (0.25, 0.5, 1, 2, 8) for sign in (-1, 1)]


@dataclass(frozen=True)
class Trial:
    description: str
    inputs: list[Any]
    is_example: bool = False
    forced: Forced = field(default_factory=dict)


# Trials that show the same thing, in rounds. A round is needed only if the model rejects all trials before it.
Rounds = Iterator[list[Trial]]


def other_trials(lowered: Lowered) -> Iterator[Rounds]:
    examples = lowered._signature.examples
    if any(isinstance(example, torch.Tensor) and example.numel() for example in examples):
        yield _other_values(examples)
    if not all(map(operator.is_, full := varied(examples, unpadded), examples)):
        # A model may well reject these, and then the example stands in.
        yield ([Trial("masks without padding", inputs)] for inputs in (full, examples))
    for index, example in enumerate(examples):
        if isinstance(example, torch.Tensor) and example.numel() == 1 and not is_inexact(example):
            yield _other_numbers(examples, index)
    for point in _other_points(lowered):
        yield _other_sizes(lowered._rules.inputs_at(point, examples))


def trials_for(path: Path, forced: Forced) -> Iterator[Trial]:
    """Any of them may take the path."""
    where = f" where {path.description}" if path.description else ""
    description = f"{_sizes_of(path.examples)}{', forced along the path' if forced else ''}{where}"
    searches = [bold, *_SEARCHES]
    for variation in padded, scaled, unchanged, *searches:
        yield Trial(description, varied(path.examples, variation), forced=forced)
    for index, example in enumerate(path.examples) if path.description else ():
        for variation in [*searches, *extremes(example, ())]:
            yield Trial(description, varied(path.examples, variation, [index]), forced=forced)


def _sizes_of(inputs: list[Any]) -> str:
    return "inputs of sizes " + ", ".join(str(list(value.shape)) for value in inputs if isinstance(value, torch.Tensor))


def _other_values(examples: list[Any]) -> Rounds:
    def trial(variation: Variation, only: list[int] | None = None) -> list[Trial]:
        inputs = varied(examples, variation, only)
        is_new = not all(map(functools.partial(is_near, slack=0), inputs, examples))
        return [Trial("other values than the example's", inputs)] if is_new or variation is shuffled else []

    yield trial(shuffled)
    yield [item for variation in MILD for item in trial(variation)]
    for index in range(len(examples)) if len(examples) > 1 else ():
        yield [item for variation in (padded, *MILD) for item in trial(variation, [index])]


def _other_numbers(examples: list[Any], index: int) -> Rounds:
    for variation in other_number, next_number:
        yield [Trial("other values than the example's", varied(examples, variation, [index]))]


def _other_sizes(inputs: list[Any]) -> Rounds:
    for variation in padded, scaled, unchanged:
        yield [Trial(_sizes_of(inputs), varied(inputs, variation))]


def _other_points(lowered: Lowered) -> list[Point]:
    rules = lowered._rules
    example = rules.point_of(lowered._signature.examples)
    bounds = {symbol: tuple(map(int, rules.bounds(symbol))) for symbol in example}

    def first_admitted(start: Point, direction: int) -> Point:
        candidates = (
            {symbol: min(max(start[symbol] + direction * step, low), high) for symbol, (low, high) in bounds.items()}
            for step in range(_SEARCH_STEPS)
        )
        return next(filter(rules.admits, candidates), example)

    def elements(point: Point) -> int:
        shapes = [list(getattr(value, "shape", ())) for value in lowered._signature.examples]
        for (index, axis), size in rules.axes.items():
            if axis >= 0:
                shapes[index][axis] = int(size.subs(point))
        return sum(torch.Size(shape).numel() for shape in shapes)

    # Each moves by another amount, so that a batch and a length that happen to be equal in the example come apart.
    nearby = {s: example[s] + step for step, family in enumerate(rules.families(example), 1) for s in family}
    points = [first_admitted(dict.fromkeys(example, 1), 1), first_admitted(nearby, 1)]
    largest = first_admitted({symbol: high for symbol, (_, high) in bounds.items()}, -1)
    if elements(largest) <= max(_CHEAP_ELEMENTS, 4 * elements(example)):
        points.append(largest)
    return [point for index, point in enumerate(points) if point not in [example, *points[:index]]]
