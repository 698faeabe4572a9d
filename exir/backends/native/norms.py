"""Fuses layer norms and RMS norms over one axis, be they one operator or spelled out."""

import operator
from typing import Any

from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import (
    ADD,
    DIV,
    MUL,
    SUB,
    has_plain_options,
    inverse,
    is_float32,
    number_of,
    operands,
    other_operand,
    per_channel,
    permuted,
)
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    calls,
    first_result_alone,
    insert,
    insert_constant,
    is_call,
    only_user,
    replace,
    tensor_type,
    type_of,
)


def fuse_norms(graph: fx.Graph) -> None:
    for node in calls(graph, aten.native_layer_norm.default):
        x, shape, weight, bias, eps = args_of(node)
        result = first_result_alone(node)
        if result is not None and is_float32(x) and len(shape) == 1 and has_plain_options(eps):
            _replace(result, operators.layer_norm, x, tensor_type(x).rank - 1, [weight, bias], eps)
    for node in calls(graph, *MUL, *DIV):
        if is_float32(node):
            _fuse_spelled(node)


def _replace(node: fx.Node, target: Any, x: fx.Node, axis: int, affine: list[Any], eps: float) -> None:
    rank = tensor_type(x).rank
    order = [*(other for other in range(rank) if other != axis), axis]
    rows = permuted(node, x, order)
    fused = insert(node, type_of(rows), target, rows, *affine, float(eps))
    fused.meta["needs"] = {0: tuple(range(rank)), **{1 + index: (0,) for index in range(len(affine))}}
    replace(node, permuted(node, fused, inverse(order)))


def _fuse_spelled(node: fx.Node) -> None:
    """x / sqrt(mean(x * x) + eps), where x may have had its mean taken away."""
    x, radicand = _division_by_root(node)
    variance, eps = operands(radicand, *ADD) or (None, None)
    if (eps := number_of(eps)) is None or type_of(x) != type_of(node):
        return
    source, centered_axis = _centered(x)
    squares, axis = _mean(variance)
    if axis is None or not _is_square(squares, x):
        spread, axis = _variance(variance)
        if axis is None or spread is not source or axis != centered_axis:
            return
    node, weight = _take_constant(node, axis, *MUL)
    if axis == centered_axis:
        node, bias = _take_constant(node, axis, *ADD)
        _replace(node, operators.layer_norm, source, axis, [weight, bias], eps)
    else:
        _replace(node, operators.rms_norm, x, axis, [weight], eps)


def _division_by_root(node: fx.Node) -> tuple[Any, Any]:
    if (sides := operands(node, *DIV)) and (radicand := _base(sides[1], aten.sqrt.default, 0.5)):
        return sides[0], radicand
    if sides := operands(node, *MUL):
        for x, factor in (sides, sides[::-1]):
            if radicand := _base(factor, aten.rsqrt.default, -0.5):
                return x, radicand
    return None, None


def _base(node: Any, target: object, exponent: float) -> Any:
    is_power = is_call(node, target) or (is_call(node, aten.pow.Tensor_Scalar) and node.args[1] == exponent)
    return node.args[0] if is_power else None


def _is_square(node: Any, x: fx.Node) -> bool:
    return operands(node, *MUL) == (x, x) or _base(node, aten.square.default, 2) is x


def _one_axis(x: fx.Node, axes: list[int] | None, keepdim: bool) -> int | None:
    rank = tensor_type(x).rank
    return axes[0] % rank if keepdim and rank and axes is not None and len(axes) == 1 else None


def _mean(node: Any) -> tuple[Any, int | None]:
    if is_call(node, aten.mean.dim) and is_float32(node):
        return node.args[0], _one_axis(*node.args[:3])
    return _moment(node, 1)


def _variance(node: Any) -> tuple[Any, int | None]:
    if is_call(node, aten.var.correction) and node.args[2] == 0:
        return node.args[0], _one_axis(node.args[0], node.args[1], node.args[3])
    return _moment(node, 0)


def _moment(node: Any, index: int) -> tuple[Any, int | None]:
    if (
        not is_call(node, operator.getitem)
        or node.args[1] != index
        or not is_call(node.args[0], aten.var_mean.correction)
    ):
        return None, None
    x, axes, correction, keepdim = node.args[0].args
    return x, _one_axis(x, axes, keepdim) if correction == 0 else None


def _centered(node: fx.Node) -> tuple[Any, int | None]:
    """The tensor that `node` takes the mean away from, and the axis."""
    x, mean = operands(node, *SUB) or (None, None)
    averaged, axis = _mean(mean)
    return (x, axis) if averaged is x and is_float32(x) else (None, None)


def _take_constant(node: fx.Node, axis: int, *targets: object) -> tuple[fx.Node, fx.Node | None]:
    """Moves on to the next node, if that applies a constant along the axis."""
    user = only_user(node)
    other = other_operand(user, node, *targets)
    values: Tensor | None = per_channel(other, tensor_type(node), axis)
    if user is None or values is None or type_of(user) != type_of(node):
        return node, None
    return user, insert_constant(user, values.float(), other.meta.get("name", "") if isinstance(other, fx.Node) else "")
