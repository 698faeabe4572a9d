"""The size rules of several programs as one: for where all of them hold, or any."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch import fx
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight.exir.capture.examples import size_along
from rushlight.exir.ir.nodes import Facts, blocks
from rushlight.exir.ir.types import NumberType, TensorType, Type, type_of_value
from rushlight.exir.sizes.rules import SizeRules

Renaming = Mapping[sympy.Symbol, sympy.Expr]


@dataclass(frozen=True)
class Traced:
    """A program's rules, and the inputs that tell the sizes which it has as fixed."""

    rules: SizeRules
    examples: list[Any]

    def size(self, axis: tuple[int, int]) -> Any:
        return self.rules.axes[axis] if axis in self.rules.axes else size_along(self.examples[axis[0]], axis[1])


def where_all(parts: Sequence[Traced]) -> tuple[SizeRules, list[Renaming]]:
    """With what each program's symbols are under the new rules."""
    first = parts[0].rules
    if len(parts) == 1:
        return first, [{}]
    is_alike = all(part.rules.axes == first.axes for part in parts)
    rules = SizeRules(first.axes, {}, [], first.definitions) if is_alike else _with_common_symbols(parts)
    renamings: list[Renaming] = []
    for index, part in enumerate(parts):
        inputs = {s: s for s in first.definitions} if is_alike else part.rules.in_terms_of(rules.axes)
        renamings.append(_keep_apart(part.rules, index, rules) | inputs)
        own = part.rules.conditions if is_alike else _conditions(part, rules)
        rules.conditions += [condition for condition in own if condition not in rules.conditions]
    for symbol, (axis, _, _) in rules.definitions.items():
        ranges = [part.rules.ranges[symbol] if is_alike else _range(part, axis) for part in parts]
        rules.ranges[symbol] = functools.reduce(operator.and_, ranges)
    return rules, renamings


def where_any(parts: Sequence[Traced]) -> tuple[SizeRules, list[Renaming], list[sympy.Basic]]:
    """Also with the condition that picks each program. Its symbols stay its own, and keep their narrower ranges."""
    if len(parts) == 1:
        return parts[0].rules, [{}], [sympy.true]
    rules = _with_common_symbols(parts)
    for symbol, (axis, _, _) in rules.definitions.items():
        rules.ranges[symbol] = functools.reduce(operator.or_, (_range(part, axis) for part in parts))
    conditions = [[*_limits(part, rules), *_conditions(part, rules)] for part in parts]
    rules.conditions = [condition for condition in conditions[0] if all(condition in own for own in conditions)]
    tests = [sympy.And(*(condition for condition in own if condition not in rules.conditions)) for own in conditions]
    rules.conditions += {sympy.Or(*tests)} - {sympy.true}
    return rules, [_keep_apart(part.rules, index, rules) for index, part in enumerate(parts)], tests


def _with_common_symbols(parts: Sequence[Traced]) -> SizeRules:
    """Axes share a symbol if they are one size in every program."""
    rules = SizeRules({}, {}, [])
    symbols: dict[tuple[Any, ...], sympy.Symbol] = {}
    for index, example in enumerate(parts[0].examples):
        for axis in [(index, -1)] if type(example) is int else [(index, a) for a in range(getattr(example, "ndim", 0))]:
            sizes = tuple(part.size(axis) for part in parts)
            if len(set(sizes)) > 1 or not isinstance(sizes[0], int):
                rules.axes[axis] = symbols.setdefault(sizes, sympy.Symbol(f"n{len(symbols)}", integer=True))
                rules.definitions.setdefault(rules.axes[axis], (axis, 1, 0))
    return rules


def _range(part: Traced, axis: tuple[int, int]) -> ValueRanges[sympy.Expr]:
    return ValueRanges(*part.rules.bounds(part.size(axis)))


def _limits(part: Traced, rules: SizeRules) -> list[sympy.Basic]:
    limits = []
    for symbol, (axis, _, _) in rules.definitions.items():
        own, whole = _range(part, axis), rules.ranges[symbol]
        limits += [symbol >= own.lower] if own.lower > whole.lower else []
        limits += [symbol <= own.upper] if own.upper < whole.upper else []
    return limits


def _conditions(part: Traced, rules: SizeRules) -> list[sympy.Basic]:
    """The part's, and those that its axes imply, in the symbols of `rules`."""
    symbols = part.rules.in_terms_of(rules.axes)
    implied = [sympy.Eq(rules.axes[axis], size.xreplace(symbols)) for axis, size in part.rules.axes.items()]
    conditions = [*implied, *(condition.xreplace(symbols) for condition in part.rules.conditions)]
    return [condition for condition in dict.fromkeys(conditions) if condition != sympy.true]


def _keep_apart(own: SizeRules, index: int, rules: SizeRules) -> dict[sympy.Symbol, sympy.Expr]:
    renaming = {symbol: sympy.Symbol(f"{symbol}_{index}", **symbol.assumptions0) for symbol in own.ranges}
    rules.ranges |= {renaming[symbol]: bounds for symbol, bounds in own.ranges.items()}
    return renaming


def rename_sizes(graph: fx.Graph, renaming: Renaming) -> None:
    def renamed(size: Any) -> Any:
        size = size.xreplace(renaming) if isinstance(size, sympy.Basic) else size
        return int(size) if isinstance(size, sympy.Integer) else size

    def renamed_type(type_: Type) -> Type:
        if isinstance(type_, TensorType):
            return dataclasses.replace(type_, shape=tuple(map(renamed, type_.shape)))
        if isinstance(type_, NumberType):
            return NumberType(type_.kind, renamed(type_.value))
        return None if type_ is None else tuple(map(renamed_type, type_))

    for node in (node for block in blocks(graph) for node in block.nodes) if renaming else ():
        Facts(node).type = renamed_type(Facts(node).type)


def input_types(rules: SizeRules, examples: list[Any]) -> list[Type]:
    types = list(map(type_of_value, examples))
    for (index, axis), size in rules.axes.items():
        type_ = types[index]
        if isinstance(type_, TensorType):
            types[index] = type_.reshaped(*type_.shape[:axis], size, *type_.shape[axis + 1 :])
        else:
            types[index] = NumberType(int, size)
    return types
