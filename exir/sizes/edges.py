"""Settles the sizes at the edges of a dynamic range, by trying the graph there.

Tracing rules out sizes of 1 or of the maximum for reasons that seldom matter (`if length > 1`, or whether a slice
is contiguous), and records nothing about 0 and 1 where they do matter. So those few sizes are admitted if and
only if the graph gives eager's results on them, whatever the values.
"""

import functools
import itertools
from collections.abc import Callable

import sympy
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.exir.ir.graph import Signature
from rushlight.exir.ir.interpreter import paths_of
from rushlight.exir.sizes.probe import Comparison, Probe
from rushlight.exir.sizes.rules import Point, SizeRules, predicate

# More dynamic axes than this are tried at 1 alone and all together, but not in every combination.
_MOST_COMBINED = 3
_LONGEST_STRETCH = 2**14


def settle_edges(rules: SizeRules, signature: Signature, probe: Probe) -> None:
    """Change `rules`."""
    example = rules.point_of(signature.examples)
    wanted = _wanted(rules, signature)
    inside = _inner_point(rules, example)
    families = [family for family in rules.families(example) if rules.definitions[family[0]][0][1] >= 0]
    inputs_at = functools.partial(rules.inputs_at, examples=signature.examples)
    ways = {tuple(path.forced.items()): path.forced for path in paths_of(probe.method.graph)}
    comparisons = [Comparison(probe, inputs_at, inside, forced) for forced in ways.values()]

    def agrees_at(edge: Point) -> bool:
        point = inside | edge
        return all(comparison.agrees_at(point, is_suspect=not rules.admits(point)) for comparison in comparisons)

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

    for symbols in _symbols_of_inner_sizes(rules, families):
        _admit_inner_ones(rules, symbols, inside, wanted, agrees_at)
    for family in families:
        for value in dict.fromkeys([1, 0, *wanted[family[0]], *_holes(rules, family)]):
            together = dict.fromkeys(family, value)
            settle(together)
            for symbol in family if len(family) > 1 else ():
                settle({symbol: value}, together if rules.admits(inside | together) else None)
    ones = [family for family in families if rules.admits(inside | dict.fromkeys(family, 1))]
    for count in range(2, len(ones) + 1) if len(ones) <= _MOST_COMBINED else [len(ones)]:
        for group in itertools.combinations(ones, count):
            settle(dict.fromkeys(itertools.chain(*group), 1))


def _or_one(condition: sympy.Basic) -> sympy.Basic:
    """If the condition says that a size is more than 1, it then lets that size be 1 too."""
    form = condition.reversed if isinstance(condition, sympy.Rel) and condition.lhs.is_number else condition
    if (type(form), *form.args[1:]) in [(sympy.Ne, 1), (sympy.Gt, 1), (sympy.Ge, 2)]:
        return sympy.Or(condition, sympy.Eq(form.lhs, 1, evaluate=False))
    return condition


def _symbols_of_inner_sizes(rules: SizeRules, families: list[list[sympy.Symbol]]) -> list[list[sympy.Symbol]]:
    inner = [c for c in rules.conditions if _or_one(c) != c and not any(side.is_Symbol for side in c.args)]
    groups = [tuple(s for family in families if c.free_symbols & {*family} for s in family) for c in inner]
    return sorted(map(list, filter(None, dict.fromkeys(groups))), key=len)


def _admit_inner_ones(
    rules: SizeRules,
    symbols: list[sympy.Symbol],
    inside: Point,
    wanted: dict[sympy.Symbol, tuple[int, int]],
    agrees_at: Callable[[Point], bool],
) -> None:
    """A size inside the model, such as its number of frames, is 1 for a whole stretch of small inputs."""
    tests = {condition: predicate([condition]) for condition in rules.conditions}
    is_only_one = predicate([_or_one(condition) for condition in rules.conditions])
    least = max(1, *(wanted[symbol][0] for symbol in symbols))
    values = range(least, min(least + _LONGEST_STRETCH, *(inside[symbol] + 1 for symbol in symbols)))
    points = [point for value in reversed(values) if is_only_one(point := inside | dict.fromkeys(symbols, value))]
    for violated, group in itertools.groupby(points, lambda point: [c for c in tests if not tests[c](point)]):
        stretch = list(group)
        if not violated:
            continue
        if not all(agrees_at(stretch[index]) for index in {0, len(stretch) - 1}):
            return
        rules.conditions = [_or_one(c) if c in violated else c for c in rules.conditions]
        for symbol in symbols:
            rules.ranges[symbol] |= ValueRanges(stretch[-1][symbol], stretch[-1][symbol])


def _holes(rules: SizeRules, family: list[sympy.Symbol]) -> list[int]:
    """Single sizes that tracing ruled out, as it does where two sizes happen to meet."""
    differences = [c.lhs - c.rhs for c in rules.conditions if isinstance(c, sympy.Ne) and c.free_symbols <= {*family}]
    lines = [item.as_poly(*item.free_symbols) for item in differences if len(item.free_symbols) == 1]
    roots = [-line.TC() / line.LC() for line in lines if line is not None and line.degree() == 1]
    return sorted({int(root) for root in roots if root.is_Integer})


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
