"""Finds numbers that send a model along a path, if its reads give them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import sympy

from rushlight.exir.capture.branches.decisions import Decisions
from rushlight.exir.ir.paths import Forced, Read

_MOST_TRIED = 4096


def steer(trace: Decisions, conditions: Sequence[sympy.Basic]) -> tuple[Forced, bool]:
    """The numbers, and whether they meet all of the conditions. Those on the size of a result are left out."""
    if not conditions:
        return {}, True
    sizes = trace.shape_env.backed_var_to_val
    wanted = [condition.xreplace(sizes) for condition in conditions]
    groups: list[list[sympy.Basic]] = []
    for condition in (item for item in wanted if item.free_symbols <= trace.reads.keys()):
        linked = [group for group in groups if any(item.free_symbols & condition.free_symbols for item in group)]
        groups = [group for group in groups if group not in linked] + [[*itertools.chain(*linked), condition]]
    forced: dict[Read, Any] = {}
    met = 0
    for group in groups:
        if (values := _solve(trace, group)) is not None:
            met += len(group)
            for symbol, value in values.items():
                kind, reads = trace.reads[symbol]
                forced |= dict.fromkeys(reads, kind(value))
    return forced, met == len(wanted)


def _solve(trace: Decisions, conditions: list[sympy.Basic]) -> dict[sympy.Symbol, Any] | None:
    """Tries the numbers around those in the conditions, which mostly compare a read with a constant."""
    symbols = sorted({symbol for condition in conditions for symbol in condition.free_symbols}, key=str)
    numbers = {float(number) for condition in conditions for number in condition.atoms(sympy.Number)} | {0.0, 1.0}
    marks = sorted(number for number in numbers if math.isfinite(number))
    between = [(low + high) / 2 for low, high in itertools.pairwise(marks)]
    near = [*between, *(mark + step for step in (1, -1, 0) for mark in marks), 2 * marks[-1], 2 * marks[0]]

    def candidates(symbol: sympy.Symbol) -> list[sympy.Number]:
        values = [sympy.Integer(int(value)) if symbol.is_integer else sympy.Float(value) for value in near]
        return [value for value in dict.fromkeys(values) if value in trace.shape_env.var_to_range[symbol]]

    for values in itertools.islice(itertools.product(*map(candidates, symbols)), _MOST_TRIED):
        point = dict(zip(symbols, values, strict=True))
        try:
            if all(condition.xreplace(point) == sympy.true for condition in conditions):
                return point
        except (ArithmeticError, AssertionError, TypeError, ValueError):  # Such as the root of a negative number.
            continue
    return None
