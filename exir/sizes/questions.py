"""Conditions on the sizes of the inputs, as calls in a graph."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions

from rushlight.errors import ExportError
from rushlight.exir.ir.editing import insert
from rushlight.exir.ir.graph import Signature
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import Facts, aten, placeholders, set_results
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.types import NumberType
from rushlight.exir.sizes.combining import input_types
from rushlight.exir.sizes.rules import SizeRules

_DIVISIONS: dict[object, Callable[..., Any]] = {
    **dict.fromkeys([functions.FloorDiv, functions.CleanDiv], operator.floordiv),
    **dict.fromkeys([sympy.Mod, functions.Mod, functions.PythonMod], operator.mod),
    **dict.fromkeys([functions.IntTrueDiv, functions.FloatTrueDiv], operator.truediv),
}
_OPERATORS: dict[object, Callable[..., Any]] = {
    **_DIVISIONS,
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Abs: operator.abs,
    **dict.fromkeys([sympy.Pow, functions.PowByNatural, functions.FloatPow], operator.pow),
    **dict.fromkeys([sympy.Min, functions.Min], torch.sym_min),
    **dict.fromkeys([sympy.Max, functions.Max], torch.sym_max),
    functions.ToFloat: torch.sym_float,
    functions.TruncToInt: math.trunc,
    functions.FloorToInt: math.floor,
    functions.CeilToInt: math.ceil,
    functions.RoundToInt: round,
    functions.OpaqueUnaryFn_sqrt: torch._sym_sqrt,  # type: ignore[attr-defined]
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
    sympy.Not: torch.sym_not,
}


def question(condition: sympy.Basic, rules: SizeRules, signature: Signature) -> Method:
    """A program that takes the method's inputs, and tells whether their sizes meet the condition."""
    graph = fx.Graph()
    for index, type_ in enumerate(input_types(rules, signature.examples)):
        Facts(graph.placeholder(f"input{index}")).type = type_
    set_results(graph, [_compute(condition, graph.output([]), rules, signature)])
    return Method(graph, pytree.tree_structure(None), [], [])


def insert_check(condition: sympy.Basic, graph: fx.Graph, rules: SizeRules, signature: Signature) -> None:
    """At the start of the graph."""
    first = next(node for node in graph.nodes if node.op != "placeholder")
    message = f"the sizes of the inputs must meet {rules.describe(condition, signature)}"
    holds = _compute(condition, first, rules, signature)
    insert(first, None, aten._assert_scalar.default, holds, message, origin=Origin())


def _compute(condition: sympy.Basic, before: fx.Node, rules: SizeRules, signature: Signature) -> Any:
    axes = {sympy.Dummy(integer=True): axis for axis in rules.axes}
    inputs = placeholders(before.graph)

    def call(kind: type, function: Any, *args: Any) -> fx.Node:
        return insert(before, NumberType(kind), function, *args, origin=Origin())

    @functools.cache
    def compute(expression: Any) -> Any:
        if expression in axes:
            index, axis = axes[expression]
            return inputs[index] if axis < 0 else call(int, aten.sym_size.int, inputs[index], axis)
        is_truth = isinstance(expression, sympy.logic.boolalg.Boolean)
        kind = bool if is_truth else int if expression.is_integer else float
        if not expression.args:
            return kind(expression)
        if type(expression) not in _OPERATORS:
            raise ExportError(
                f"the model is only right where {rules.describe(condition, signature)}, which a file can't check"
            )
        function, operands = _OPERATORS[type(expression)], list(map(compute, expression.args))
        # All parts of a condition are computed, also where another rules out a division by zero.
        if type(expression) in _DIVISIONS and isinstance(divisor := operands[1], fx.Node):
            operands[1] = call(kind, torch.sym_ite, call(bool, operator.eq, divisor, 0), kind(1), divisor)
        if len(operands) == 1:
            return call(kind, function, *operands)
        return functools.reduce(functools.partial(call, kind, function), operands)

    return compute(condition.xreplace(rules.in_terms_of({axis: symbol for symbol, axis in axes.items()})))
