"""Settles the sizes at the edges of a dynamic range, by trying the graph there.

Tracing rules out sizes of 1 or of the maximum for reasons that seldom matter (`if length > 1`, or whether a slice
is contiguous), and records nothing about 0 and 1 where they do matter. So those few sizes are admitted if and
only if the graph gives eager's results on them.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import sympy
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.errors import ExportError
from rushlight.exir.capture.examples import size_along
from rushlight.exir.ir.graph import Signature
from rushlight.exir.sizes.rules import Point, SizeRules

# More dynamic axes than this are tried at 1 alone and all together, but not in every combination.
_MOST_COMBINED = 3


def settle_edges(rules: SizeRules, signature: Signature, agrees: Callable[[list[Any], Point], bool]) -> None:
    """Change `rules`. `agrees` says whether the graph and the model give the same results at a point."""
    example = rules.point_of(signature.examples)
    wanted = _wanted(rules, signature)
    inside = _inner_point(rules, example)
    families = [family for family in rules.families(example) if rules.definitions[family[0]][0][1] >= 0]

    def agrees_at(edge: Point) -> bool:
        return agrees(rules.inputs_at(inside | edge, signature.examples), inside | edge)

    def settle(edge: Point, spared: Point | None = None) -> None:
        if any(not wanted[symbol][0] <= value <= wanted[symbol][1] for symbol, value in edge.items()):
            return
        if any(not condition.free_symbols <= edge.keys() for condition in rules.violated(inside | edge)):
            return
        if rules.admits(inside | edge):
            if min(edge.values()) <= 1 and not agrees_at(edge):
                _exclude(rules, edge, spared)
        elif _touches_ranges(rules, edge) and agrees_at(edge):
            _include(rules, edge, inside)

    for family in families:
        for value in dict.fromkeys([1, 0, *wanted[family[0]]]):
            together = dict.fromkeys(family, value)
            settle(together)
            for symbol in family if len(family) > 1 else ():
                settle({symbol: value}, together if rules.admits(inside | together) else None)
    ones = [family for family in families if rules.admits(inside | dict.fromkeys(family, 1))]
    for count in range(2, len(ones) + 1) if len(ones) <= _MOST_COMBINED else [len(ones)]:
        for group in itertools.combinations(ones, count):
            settle(dict.fromkeys(itertools.chain(*group), 1))
    _check_coverage(rules, signature, example)


def _wanted(rules: SizeRules, signature: Signature) -> dict[sympy.Symbol, tuple[int, int]]:
    """The values of each symbol that give the sizes which the user asked for."""
    wanted = {}
    for symbol, (axis, scale, offset) in rules.definitions.items():
        alike = [
            signature.requests[a]
            for a, size in rules.axes.items()
            if size == rules.axes[axis] and a in signature.requests
        ]
        least, greatest = rules.bounds(rules.axes[axis])
        least, greatest = max((r.min for r in alike), default=least), min((r.max for r in alike), default=greatest)
        wanted[symbol] = int(-((offset - least) // scale)), int((greatest - offset) // scale)
    return wanted


def _inner_point(rules: SizeRules, example: Point) -> Point:
    """An admitted point that is cheap to run, for the axes that are not being tried."""

    def clamped(point: Point) -> Point:
        return {s: int(min(max(value, rules.ranges[s].lower), rules.ranges[s].upper)) for s, value in point.items()}

    candidates = [clamped(dict.fromkeys(example, 2)), clamped({s: max(value, 2) for s, value in example.items()})]
    candidates += [clamped({s: value // 2 if value > 3 else 2 for s, value in example.items()})]
    return next(filter(rules.admits, candidates[1:] + candidates[:1]), example)


def _touches_ranges(rules: SizeRules, edge: Point) -> bool:
    return all(rules.ranges[s].lower - 1 <= value <= rules.ranges[s].upper + 1 for s, value in edge.items())


def _at(edge: Point) -> sympy.Basic:
    return sympy.And(*(sympy.Eq(symbol, value, evaluate=False) for symbol, value in edge.items()))


def _include(rules: SizeRules, edge: Point, inside: Point) -> None:
    violated = rules.violated(inside | edge)
    rules.conditions = [sympy.Or(c, _at(edge)) if c in violated else c for c in rules.conditions]
    for symbol, value in edge.items():
        rules.ranges[symbol] |= ValueRanges(value, value)


def _exclude(rules: SizeRules, edge: Point, spared: Point | None) -> None:
    (symbol, value), *others = edge.items()
    bounds = rules.ranges[symbol]
    if spared is not None:
        rules.conditions.append(sympy.Or(sympy.Not(_at(edge)), _at(spared)))
    elif others or value == bounds.upper:
        rules.conditions.append(sympy.Not(_at(edge)))
    else:
        rules.ranges[symbol] = ValueRanges(value + 1, bounds.upper)


def _check_coverage(rules: SizeRules, signature: Signature, example: Point) -> None:
    """Tell the user now, not at run time, of sizes that they asked for and the file will refuse."""
    for axis, request in signature.requests.items():
        size = rules.axes.get(axis, size_along(signature.examples[axis[0]], axis[1]))
        least, greatest = rules.bounds(size)
        # A Dim starts at 0 unless told otherwise, and torch itself makes no promise below 2.
        if greatest >= request.max and least <= max(request.min, 2):
            continue
        if isinstance(size, int) and not request.exact:
            continue
        message = (
            f"{signature.describe(axis)} was to run from {request.min} to {request.max}, but the model takes one path "
            f"only from {least} to {greatest}"
        )
        if request.exact and isinstance(size, int | sympy.Symbol):
            raise ExportError(f"{message}: narrow the Dim, or use torch.cond where the model branches on this size")
        warnings.warn(f"{message}, so the file refuses other sizes", stacklevel=2)
    if not rules.admits(example):
        needs = [rules.describe(condition, signature) for condition in rules.violated(example)]
        raise ExportError(
            "the model takes another path at the example's sizes than at those near it"
            + (f", where {' and '.join(needs)}" if needs else "")
            + ": give an example with typical sizes"
        )
