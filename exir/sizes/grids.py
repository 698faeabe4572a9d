"""Expressions of sizes, worked out for whole arrays of them at once."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy
from torch.utils._sympy import functions

_OPERATIONS: dict[object, Callable[..., Any]] = {
    sympy.Add: np.add,
    sympy.Mul: np.multiply,
    **dict.fromkeys([sympy.Max, functions.Max], np.maximum),
    **dict.fromkeys([sympy.Min, functions.Min], np.minimum),
    **dict.fromkeys([functions.FloorDiv, functions.CleanDiv], np.floor_divide),
    **dict.fromkeys([sympy.Mod, functions.Mod, functions.PythonMod], np.mod),
    **dict.fromkeys([functions.IntTrueDiv, functions.FloatTrueDiv], np.divide),
    **dict.fromkeys([sympy.Pow, functions.PowByNatural, functions.FloatPow], np.power),
    functions.OpaqueUnaryFn_sqrt: np.sqrt,
    functions.ToFloat: np.positive,
    functions.CeilToInt: np.ceil,
    functions.FloorToInt: np.floor,
    functions.TruncToInt: np.trunc,
    functions.RoundToInt: np.rint,
    sympy.Eq: np.equal,
    sympy.Ne: np.not_equal,
    sympy.Lt: np.less,
    sympy.Le: np.less_equal,
    sympy.Gt: np.greater,
    sympy.Ge: np.greater_equal,
    sympy.And: np.logical_and,
    sympy.Or: np.logical_or,
    sympy.Not: np.logical_not,
}


def evaluate(expression: sympy.Basic, values: Mapping[sympy.Symbol, Any]) -> Any:
    """In doubles, which hold every size exactly. Raises NotImplementedError for a rare function."""
    if expression.is_Symbol:
        return np.asarray(values[expression], np.float64)
    if not expression.args:
        return float(expression) if expression.is_number else bool(expression)
    if type(expression) not in _OPERATIONS:
        raise NotImplementedError(type(expression))
    operation, operands = _OPERATIONS[type(expression)], [evaluate(part, values) for part in expression.args]
    with np.errstate(all="ignore"):
        return operation(*operands) if len(operands) == 1 else functools.reduce(operation, operands)
