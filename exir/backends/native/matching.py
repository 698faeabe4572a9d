"""Small questions that several patterns ask of a graph."""

from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.ir.nodes import args_of, aten, constant_of, insert_permute, is_call, type_of
from rushlight.exir.ir.types import TensorType

ADD = (aten.add.Tensor, aten.add.Scalar)
SUB = (aten.sub.Tensor, aten.sub.Scalar)
MUL = (aten.mul.Tensor, aten.mul.Scalar)
DIV = (aten.div.Tensor, aten.div.Scalar)


def is_float32(value: object) -> bool:
    type_ = type_of(value)
    return isinstance(type_, TensorType) and type_.dtype is torch.float32


def has_plain_options(*values: Any) -> bool:
    """Whether none of these arguments is computed at run time."""
    found: list[fx.Node] = []
    fx.node.map_arg(values, found.append)
    return not found


def number_of(value: object) -> float | None:
    """The value of a literal, or of a constant with no axes."""
    constant = constant_of(value)
    if constant is not None and constant.ndim == 0 and not constant.is_complex():
        return float(constant)
    return float(value) if isinstance(value, int | float) else None


def operands(node: object, *targets: object) -> tuple[Any, Any] | None:
    """The two sides of a call of one of the arithmetic `targets`, unless it has an `alpha`."""
    if not isinstance(node, fx.Node) or not is_call(node, *targets):
        return None
    left, right, *alpha = args_of(node)
    return (left, right) if alpha in ([], [1]) else None


def other_operand(node: object, known: fx.Node, *targets: object) -> Any:
    """What a commutative call combines `known` with, or None."""
    left, right = operands(node, *targets) or (None, None)
    if left is right:
        return None
    return right if left is known else left if right is known else None


def scaling(node: object) -> tuple[fx.Node, float] | None:
    """The float32 tensor that `node` multiplies or divides by a number, and the factor."""
    if sides := operands(node, *MUL):
        for tensor, number in (sides, sides[::-1]):
            if (factor := number_of(number)) is not None and is_float32(tensor):
                return tensor, factor
    if (sides := operands(node, *DIV)) and (divisor := number_of(sides[1])) and is_float32(sides[0]):
        return sides[0], 1 / divisor
    return None


def per_channel(value: object, like: TensorType, axis: int) -> Tensor | None:
    """A float64 number for each position along `axis`, if `value` is a finite constant that varies in no other way."""
    constant = torch.tensor(value, dtype=torch.float64) if isinstance(value, int | float) else constant_of(value)
    if constant is None or constant.is_complex() or constant.ndim > like.rank or not isinstance(like.shape[axis], int):
        return None
    shape = [1] * (like.rank - constant.ndim) + list(constant.shape)
    if shape.pop(axis) not in (1, like.shape[axis]) or any(size != 1 for size in shape):
        return None
    return constant.detach().double().flatten().expand(like.shape[axis]) if constant.isfinite().all() else None


def permuted(before: fx.Node, tensor: fx.Node, order: list[int]) -> fx.Node:
    return tensor if order == sorted(order) else insert_permute(before, tensor, order)


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
