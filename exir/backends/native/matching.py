"""Patterns and questions that several fusions share."""

from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.ir.nodes import aten, constant_of, first_result_alone, type_of
from rushlight.exir.ir.patterns import Pattern, call, named
from rushlight.exir.ir.rules import Declined, require
from rushlight.exir.ir.types import TensorType

# Those of a model whose layers are fused. The 16-bit ones are widened first.
FUSED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)

ADD = (aten.add.Tensor, aten.add.Scalar)
SUB = (aten.sub.Tensor, aten.sub.Scalar)
MUL = (aten.mul.Tensor, aten.mul.Scalar)
DIV = (aten.div.Tensor, aten.div.Scalar)


def add(a: Any, b: Any) -> Pattern:
    return call(ADD, a, b, 1, commutes=True)


def sub(a: Any, b: Any) -> Pattern:
    return call(SUB, a, b, 1)


def mul(a: Any, b: Any) -> Pattern:
    return call(MUL, a, b, commutes=True)


def div(a: Any, b: Any) -> Pattern:
    return call(DIV, a, b)


def float32(name: str, pattern: Any = ...) -> Pattern:
    return named(name, pattern, where=is_float32)


def number(name: str) -> Pattern:
    return named(name, where=lambda value: number_of(value) is not None)


def is_float32(value: object) -> bool:
    type_ = type_of(value)
    return isinstance(type_, TensorType) and type_.dtype is torch.float32


def has_plain_options(*values: Any) -> bool:
    """Whether none of these arguments is computed at run time."""
    found: list[fx.Node] = []
    fx.node.map_arg(values, found.append)
    return not found


def require_fixed(*options: Any) -> None:
    require(has_plain_options(*options), "one of its options is computed at run time")


def require_first_result(node: fx.Node) -> fx.Node:
    if (first := first_result_alone(node)) is None:
        raise Declined("more than its first result is used")
    return first


def number_of(value: object) -> Any:
    """The float value of a literal, or of a constant with no axes, and otherwise None."""
    constant = constant_of(value)
    if constant is not None and constant.ndim == 0 and not constant.is_complex():
        return float(constant)
    return float(value) if isinstance(value, int | float) else None


def per_channel(value: object, like: TensorType, axis: int) -> Tensor | None:
    """A float64 number for each position along `axis`, if `value` is a finite constant that varies in no other way."""
    constant = torch.tensor(value, dtype=torch.float64) if isinstance(value, int | float) else constant_of(value)
    if constant is None or constant.is_complex() or constant.ndim > like.rank or not isinstance(like.shape[axis], int):
        return None
    shape = [1] * (like.rank - constant.ndim) + list(constant.shape)
    if shape.pop(axis) not in (1, like.shape[axis]) or any(size != 1 for size in shape):
        return None
    return constant.double().flatten().expand(like.shape[axis]) if constant.isfinite().all() else None
