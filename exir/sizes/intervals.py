"""The least and the greatest value that the elements of an operator's result can have, from those of its operands."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.nodes import args_of, named_args, operator_name, tensor_type
from rushlight.exir.ir.types import Size


@dataclass(frozen=True)
class Interval:
    """Both ends are included. A NaN may be there too."""

    low: float = -math.inf
    high: float = math.inf

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __add__(self, other: "Interval") -> "Interval":
        return between(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __mul__(self, other: "Interval") -> "Interval":
        return between(*(a * b if a and b else 0 for a in (self.low, self.high) for b in (other.low, other.high)))

    def __abs__(self) -> "Interval":
        return Interval(max(self.low, -self.high, 0), max(self.high, -self.low))

    def inverse(self) -> "Interval":
        return between(1 / self.low, 1 / self.high) if self.low > 0 or self.high < 0 else ANY

    def rounded(self) -> "Interval":
        """In whichever direction."""
        return self.through(torch.floor) | self.through(torch.ceil)

    def through(self, rising: Callable[[torch.Tensor], torch.Tensor]) -> "Interval":
        return between(*rising(torch.tensor([self.low, self.high], dtype=torch.float64)).tolist())


ANY, ZERO, UNIT = Interval(), Interval(0, 0), Interval(0, 1)


def between(*values: float) -> Interval:
    return ANY if any(map(math.isnan, values)) else Interval(min(values), max(values))


def as_stored(interval: Interval, dtype: torch.dtype) -> Interval:
    """With room for the rounding of floats. An integer that overflows may come out as any other."""
    if dtype.is_complex:
        return ANY
    if dtype.is_floating_point:
        error = 4 * torch.finfo(dtype).eps
        return interval * Interval(1 - error, 1 + error)
    if dtype is torch.bool:
        return UNIT
    whole = Interval(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    # The whole of a wide type is no bound, and a size that has overflowed it is past any.
    return interval.through(torch.trunc) if dtype.itemsize >= 4 or interval | whole == whole else whole


@dataclass(frozen=True)
class Call:
    node: fx.Node
    interval_of: Callable[[Any], Interval]  # Of a node, a number or a list of those.
    range_of: Callable[[Size], Interval]

    def __getitem__(self, place: int | str) -> Interval:
        return self.interval_of(args_of(self.node)[place] if isinstance(place, int) else self.argument(place))

    def argument(self, name: str) -> Any:
        return named_args(self.node).get(name) if isinstance(self.node.target, OpOverload) else None

    def count(self, operand: int = 0, axes: Any = None) -> Interval:
        """Of an operand's elements along `axes`, or of all."""
        shape = tensor_type(self.node.args[operand]).shape
        axes = [axes] if isinstance(axes, int) else axes or range(len(shape))
        return self.range_of(math.prod(shape[axis] for axis in axes if shape))


Rule = Callable[[Call], Interval | tuple[Interval, ...]]


def _rising(function: Callable[[torch.Tensor], torch.Tensor]) -> Rule:
    return lambda call: call[0].through(function)


def _by_ends(choose: Callable[[float, float], float], a: Interval, b: Interval) -> Interval:
    return Interval(choose(a.low, b.low), choose(a.high, b.high))


def _clamp(call: Call) -> Interval:
    x, (low, high) = call[0], call.node.args[1:3]
    x = x if low is None else _by_ends(max, x, call[1])
    return x if high is None else _by_ends(min, x, call[2])


def _quotient(call: Call) -> Interval:
    quotient = call[0] * call[1].inverse()
    return quotient.rounded() if call.argument("rounding_mode") else quotient


def _power(call: Call) -> Interval:
    base, exponent = call[0], call[1]
    base = abs(base) if exponent.low == exponent.high and exponent.low % 2 == 0 else base
    corners = torch.tensor([[base.low], [base.high]]).double() ** torch.tensor([exponent.low, exponent.high]).double()
    return between(*corners.flatten().tolist()) if base.low >= 0 else ANY


def _positions(call: Call) -> Interval:
    return Interval(0, max(call.count(0, call.argument("dim")).high - 1, 0))


def _extreme(call: Call) -> Interval | tuple[Interval, ...]:
    return call[0] if call.argument("dim") is None else (call[0], _positions(call))


def _put(call: Call) -> Interval:
    if not call.argument("accumulate"):
        return call[0] | call[2]
    sizes = [tensor_type(index).numel for index in args_of(call.node)[1] if index is not None]
    return call[0] + call[2] * (call.range_of(math.prod(sizes)) | ZERO)


def _scatter(call: Call) -> Interval:
    return call[0] | call[3] if call.argument("reduce") in (None, "amax", "amin", "mean") else ANY


_KEEP_VALUES = """
    _local_scalar_dense _to_copy alias amax amin as_strided clone detach diagonal embedding expand flip gather index
    index_select lift_fresh_copy masked_select mean permute repeat roll select slice squeeze unfold unsqueeze view
    scalar_tensor sym_float
"""

_RISING = "ceil floor trunc exp exp2 expm1 log log2 log10 log1p sqrt relu"

# By the operator's name, whatever its overload.
_RULES: dict[str, Rule] = {
    **dict.fromkeys([*_KEEP_VALUES.split(), "cat", "stack"], operator.itemgetter(0)),
    **dict.fromkeys(["copy", "fill", "full", "full_like"], operator.itemgetter(1)),
    **dict.fromkeys(["round", "sym_int"], lambda call: call[0].rounded()),
    **dict.fromkeys(["sigmoid", "_softmax", "hardsigmoid", "rand", "rand_like"], lambda _: UNIT),
    **dict.fromkeys(["tanh", "sin", "cos", "erf", "sign"], lambda _: Interval(-1, 1)),
    **{name: _rising(getattr(torch, name)) for name in _RISING.split()},
    **dict.fromkeys(["clamp", "hardtanh"], _clamp),
    **dict.fromkeys(["div", "truediv"], _quotient),
    **dict.fromkeys(["floor_divide", "floordiv"], lambda call: _quotient(call).rounded()),
    **dict.fromkeys(["argmax", "argmin", "nonzero", "repeat_interleave"], _positions),
    **dict.fromkeys(["max", "min", "sort", "topk", "cummax", "cummin"], _extreme),
    **dict.fromkeys(["slice_scatter", "select_scatter"], lambda call: call[0] | call[1]),
    **dict.fromkeys(["masked_fill", "constant_pad_nd"], lambda call: call[0] | call[2]),
    **dict.fromkeys(["scatter", "scatter_reduce"], _scatter),
    **dict.fromkeys(["remainder", "mod"], lambda call: call[1] | ZERO),
    "fmod": lambda call: call[1] | -call[1],
    "add": lambda call: call[0] + call[1] * call[2] if len(call.node.args) > 2 else call[0] + call[1],
    "sub": lambda call: call[0] + -(call[1] * call[2] if len(call.node.args) > 2 else call[1]),
    "rsub": lambda call: call[1] + -(call[0] * call[2]),
    "mul": lambda call: call[0] * call[1],
    "neg": lambda call: -call[0],
    "abs": lambda call: abs(call[0]),
    "reciprocal": lambda call: call[0].inverse(),
    "pow": _power,
    "minimum": lambda call: _by_ends(min, call[0], call[1]),
    "maximum": lambda call: _by_ends(max, call[0], call[1]),
    "where": lambda call: call[1] | call[2],
    "sum": lambda call: call[0] * call.count(0, call.argument("dim")),
    "cumsum": lambda call: call[0] * (call.count(0, call.argument("dim")) | ZERO),
    "scatter_add": lambda call: call[0] + call[3] * (call.count(2, call.argument("dim")) | ZERO),
    "index_put": _put,
    "searchsorted": lambda call: call.count(0, -1) | ZERO,
    "bucketize": lambda call: call.count(1) | ZERO,
    "arange": lambda call: call["end"] | (ZERO if call.argument("start") is None else call["start"]),
    "randint": lambda call: call["high"] | (ZERO if call.argument("low") is None else call["low"]),
    "randperm": lambda call: call[0] | ZERO,
}


def result_of(call: Call) -> Interval | tuple[Interval, ...] | None:
    """In exact arithmetic, and with one for each of several results. None for an operator that has no rule."""
    name = operator_name(call.node.target)
    rule = _RULES.get(name.removeprefix("aten::").partition(".")[0])
    return None if rule is None or name == "aten::view.dtype" else rule(call)


def hull(intervals: list[Interval]) -> Interval:
    return functools.reduce(operator.or_, intervals) if intervals else ZERO
