"""Size rules as the ranges and the small stack programs that each run checks."""

import functools
import itertools

import sympy
from torch.utils._sympy import functions

from rushlight.exir.ir.graph import Signature, axis_name
from rushlight.exir.ir.types import same_size
from rushlight.exir.sizes.rules import SizeRules, predicate, readable
from rushlight.schema.metadata import Guard, GuardOp, GuardStep, SizeRange

Steps = list[GuardStep]

_BINARY = {
    sympy.Add: GuardOp.ADD,
    sympy.Mul: GuardOp.MUL,
    functions.FloorDiv: GuardOp.FLOOR_DIV,
    functions.CleanDiv: GuardOp.FLOOR_DIV,
    **dict.fromkeys([sympy.Mod, functions.Mod, functions.PythonMod], GuardOp.MOD),
    **dict.fromkeys([sympy.Min, functions.Min], GuardOp.MINIMUM),
    **dict.fromkeys([sympy.Max, functions.Max], GuardOp.MAXIMUM),
    sympy.Eq: GuardOp.EQ,
    sympy.Ne: GuardOp.NE,
    sympy.Lt: GuardOp.LT,
    sympy.Le: GuardOp.LE,
    sympy.And: GuardOp.AND,
    sympy.Or: GuardOp.OR,
}
# A condition that has no stack program, on so few sizes, is tried on each of them instead.
_MOST_SIZES_TRIED = 100_000


def size_ranges(rules: SizeRules) -> list[SizeRange]:
    return [SizeRange(*axis, *map(int, rules.bounds(size))) for axis, size in rules.axes.items()]


def guards(rules: SizeRules, signature: Signature, strip: bool) -> list[Guard]:
    names = [f"input {index}" if strip else name for index, name in enumerate(signature.input_names)]
    symbols = {axis: sympy.Symbol(axis_name(names[axis[0]], axis[1]), integer=True) for axis in rules.axes}
    loads = {
        symbol: GuardStep(GuardOp.INPUT_VALUE, index) if axis < 0 else GuardStep(GuardOp.INPUT_SIZE, index, axis)
        for (index, axis), symbol in symbols.items()
    }
    definitions = rules.in_terms_of(symbols)
    sizes = {symbols[axis]: size.xreplace(definitions) for axis, size in rules.axes.items()}
    conditions = [sympy.Eq(symbol, size) for symbol, size in sizes.items() if not same_size(symbol, size)]
    checked = (as_guard(condition, rules) for condition in rules.conditions)
    conditions += [condition.xreplace(definitions) for condition in checked if condition is not None]
    return [Guard(readable(condition), _steps(condition, loads)) for condition in conditions if condition != sympy.true]


def as_guard(condition: sympy.Basic, rules: SizeRules) -> sympy.Basic | None:
    """In integers, or None if the graph must check it. A scale factor, for one, leaves conditions in floating point."""
    try:
        _steps(condition, dict.fromkeys(condition.free_symbols, GuardStep()))
    except NotImplementedError:
        symbol, *others = condition.free_symbols
        least, greatest = map(int, rules.bounds(symbol))
        if others or greatest - least > _MOST_SIZES_TRIED:
            return None
        holds = predicate([condition])
        runs = itertools.groupby(range(least, greatest + 1), lambda size: holds({symbol: size}))
        gaps = [list(run) for is_met, run in runs if not is_met]
        return sympy.And(*(sympy.Or(symbol < gap[0], symbol > gap[-1]) for gap in gaps))
    return condition


def _steps(expression: sympy.Basic, loads: dict[sympy.Basic, GuardStep]) -> Steps:
    if expression in loads:
        return [loads[expression]]
    if isinstance(expression, sympy.Integer | sympy.logic.boolalg.BooleanAtom):
        return [GuardStep(GuardOp.CONSTANT, int(expression) if expression.is_Integer else int(bool(expression)))]
    if isinstance(expression, sympy.Not):
        return [*_steps(expression.args[0], loads), GuardStep(GuardOp.NOT)]
    if isinstance(expression, sympy.Gt | sympy.Ge):
        return _steps(expression.reversed, loads)
    operation, operands = _BINARY.get(type(expression)), list(expression.args)
    if isinstance(expression, sympy.Pow | functions.PowByNatural) and operands[1].is_Integer and operands[1] > 0:
        operation, operands = GuardOp.MUL, [operands[0]] * int(operands[1])
    if operation is None:
        raise NotImplementedError(type(expression))
    return functools.reduce(lambda a, b: [*a, *b, GuardStep(operation)], (_steps(item, loads) for item in operands))
