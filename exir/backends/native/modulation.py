"""Gives a norm the scale and the shift after it as its weight and bias, where a run computes them, as in adaLN."""

from typing import Any

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import add, float32, mul
from rushlight.exir.ir.editing import all_arguments, insert, rewrite
from rushlight.exir.ir.nodes import aten, is_call, named_args, origin_of, tensor_type
from rushlight.exir.ir.patterns import Pattern, named
from rushlight.exir.ir.rules import Rules

# In this order, since a shift may follow a scale that the norm has taken in.
scales, shifts = Rules(), Rules()


def _norm(*ops: object) -> Pattern:
    """With no bias: scaled apart from the rest, it would turn some infinite results into NaN."""
    return named("norm", where=lambda x: is_call(x, *ops) and len(x.users) == 1 and not named_args(x).get("bias"))


@scales.on(mul(_norm(operators.layer_norm, operators.rms_norm), float32("scale")))
def _scale(node: fx.Node, norm: fx.Node, scale: fx.Node) -> None:
    weight = named_args(norm)["weight"]
    if _is_row_of_each_item(scale, norm) and (weight is None or tensor_type(weight).rank == 1):
        _take_in(
            node, norm, weight=insert(node, tensor_type(scale), aten.mul.Tensor, scale, weight) if weight else scale
        )


@shifts.on(add(_norm(operators.layer_norm), float32("shift")))
def _shift(node: fx.Node, norm: fx.Node, shift: fx.Node) -> None:
    if _is_row_of_each_item(shift, norm):
        _take_in(node, norm, bias=shift)


def _is_row_of_each_item(factor: fx.Node, norm: fx.Node) -> bool:
    """One of the norm's own sizes is left to a chain, which reads it with any strides."""
    shape, own = tensor_type(norm).shape, tensor_type(factor).shape
    rows = [(first, *[1] * (len(shape) - 2), shape[-1]) for first in (1, shape[0])]
    return own != shape and (own == shape[-1:] or (len(shape) > 1 and own in rows))


def _take_in(node: fx.Node, norm: fx.Node, **factor: fx.Node) -> None:
    op: Any = norm.target
    rewrite(node, op, *all_arguments(op, (), named_args(norm) | factor), origin=origin_of(norm))
