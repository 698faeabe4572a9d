"""The inputs on which a method is checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from rushlight.exir.ir.nodes import blocks, calls
from rushlight.exir.lowering import Lowered
from rushlight.exir.sizes.rules import Point

# The upper bounds are tried too, if the inputs then have no more elements than this, or than four examples.
_CHEAP_ELEMENTS = 4096
_SEARCH_STEPS = 32


@dataclass(frozen=True)
class Trial:
    description: str
    inputs: list[Any]
    is_example: bool = False


def may_not_end(lowered: Lowered) -> bool:
    """On values that the user never chose."""
    return any(any(calls(block, torch.ops.higher_order.while_loop)) for block in blocks(lowered._reference.graph))


def trials(lowered: Lowered) -> Iterator[Trial]:
    examples = lowered._signature.examples
    yield Trial("the example inputs", examples, is_example=True)
    if may_not_end(lowered):
        return
    generator = torch.Generator().manual_seed(0)
    if any(isinstance(example, torch.Tensor) for example in examples):
        yield Trial("other values than the example's", [_varied(example, generator) for example in examples])
    for point in _other_points(lowered):
        inputs = lowered._rules.inputs_at(point, examples)
        shapes = ", ".join(str(list(value.shape)) for value in inputs if isinstance(value, torch.Tensor))
        yield Trial(f"inputs of sizes {shapes}", [_varied(value, generator, shuffle=False) for value in inputs])


def _varied(example: Any, generator: torch.Generator, shuffle: bool = True) -> Any:
    """Values of the example's own kind and sign, since the model may take no others."""
    if not isinstance(example, torch.Tensor):
        return example
    if shuffle:
        example = example.flatten()[torch.randperm(example.numel(), generator=generator)].view(example.shape)
    if not (example.is_floating_point() or example.is_complex()):
        return example
    factors = (1 + torch.rand(example.shape, generator=generator)) / 2
    return (example * factors if example.any() else factors).to(example.dtype)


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
