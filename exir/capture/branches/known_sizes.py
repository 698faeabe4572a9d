"""Arithmetic on sizes that a model does with 0-d tensors, redone with symbols so that it does not count as data."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from rushlight.exir.ir.nodes import operator_name

# Up to these numerators a dtype's own arithmetic gives what the exact one does, once that is rounded to an integer.
_EXACT_UP_TO = {torch.int32: 2**31 - 1, torch.float32: 2**23 - 1, torch.float64: 2**52 - 1}


class UnknownError(Exception):
    """The value is not such a one."""


class Ratio(NamedTuple):
    above: Any
    below: int = 1


def _plus(a: Ratio, b: Ratio) -> Ratio:
    if a.below != 1 and b.below != 1:
        raise UnknownError
    return Ratio(a.above * b.below + b.above * a.below, a.below * b.below)


def _negated(a: Ratio) -> Ratio:
    return Ratio(-a.above, a.below)


def _floor(a: Ratio) -> Ratio:
    return Ratio(a.above // a.below)


def _over(a: Ratio, b: Ratio) -> Ratio:
    if a.below != 1 or b.below != 1 or not isinstance(b.above, int) or b.above < 1:
        raise UnknownError
    return Ratio(a.above, b.above)


def _of_integers(function: Callable[..., Any]) -> Callable[..., Ratio]:
    def apply(*operands: Ratio) -> Ratio:
        if any(operand.below != 1 for operand in operands):
            raise UnknownError
        return Ratio(function(*(operand.above for operand in operands)))

    return apply


# By the operator's name, each with the number of its operands.
_OPERATORS: dict[str, tuple[int, Callable[..., Ratio]]] = {
    **dict.fromkeys(["to", "clone", "detach", "scalar_tensor"], (1, lambda a: a)),
    "neg": (1, _negated),
    "floor": (1, _floor),
    "ceil": (1, lambda a: Ratio((a.above + a.below - 1) // a.below)),
    "add": (2, _plus),
    "sub": (2, lambda a, b: _plus(a, _negated(b))),
    "rsub": (2, lambda a, b: _plus(b, _negated(a))),
    "div": (2, _over),
    "floor_divide": (2, lambda a, b: _floor(_over(a, b))),
    "remainder": (2, lambda a, b: Ratio(a.above % _over(a, b).below)),
    "maximum": (2, _of_integers(torch.sym_max)),
    "minimum": (2, _of_integers(torch.sym_min)),
    **{name: (2, _of_integers(getattr(operator, name))) for name in ("mul", "eq", "ne", "lt", "le", "gt", "ge")},
}


def value_of(node: fx.Node, operand: Callable[[Any], Ratio]) -> Ratio:
    """Of a call that gives a tensor."""
    name, result = operator_name(node.target).partition("::")[2].partition(".")[0], node.meta["val"]
    if name not in _OPERATORS or result.ndim or "alpha" in node.kwargs:
        raise UnknownError
    count, function = _OPERATORS[name]
    operands = list(map(operand, node.args[:count]))
    if len(node.args) > count > 1 or any(isinstance(item.above, bool | torch.SymBool) for item in operands):
        raise UnknownError
    value = function(*operands)
    if isinstance(value.above, bool | torch.SymBool):
        return value
    if not _is_exact(value, result.dtype):
        raise UnknownError
    if value.below == 1 or (result.is_floating_point() and not node.kwargs.get("rounding_mode")):
        return value
    if not _holds(value.above >= 0):
        raise UnknownError
    return _floor(value)


def as_ratio(number: Any) -> Ratio:
    if isinstance(number, float) and number.is_integer():
        return Ratio(int(number))
    if isinstance(number, bool) or not isinstance(number, int | torch.SymInt):
        raise UnknownError
    return Ratio(number)


def _is_exact(value: Ratio, dtype: torch.dtype) -> bool:
    if dtype not in _EXACT_UP_TO:
        return dtype is torch.int64
    return all(_holds(sign * value.above <= _EXACT_UP_TO[dtype]) for sign in (1, -1))


def _holds(condition: Any) -> bool:
    """If so, it is now among the conditions of this trace."""
    return not has_free_unbacked_symbols(condition) and bool(condition)
