"""Fuses layer norms and RMS norms over one axis, be they one operator or spelled out."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import (
    ADD,
    add,
    div,
    float32,
    mul,
    number,
    number_of,
    per_channel,
    require_first_result,
    require_fixed,
    sub,
)
from rushlight.exir.ir.editing import insert, insert_constant, insert_permute, replace
from rushlight.exir.ir.nodes import aten, name_of, only_user, tensor_type, type_of
from rushlight.exir.ir.patterns import Pattern, call, either, match, named, result
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.ir.types import inverse

rules = Rules()


def _power(base: Any, op: object, exponent: float) -> Pattern:
    return call(op, base) | call(aten.pow.Tensor_Scalar, base, exponent)


def _mean(x: Any, axis: str) -> Pattern:
    means = call(aten.mean.dim, x, [axis], True, either(None, torch.float32))
    return means | result(call(aten.var_mean.correction, x, [axis], 0, True), 1)


def _mean_square(x: str) -> Pattern:
    return _mean(mul(x, x) | _power(x, aten.square.default, 2), "axis")


def _variance(x: str) -> Pattern:
    return call(aten.var.correction, x, ["axis"], 0, True) | result(
        call(aten.var_mean.correction, x, ["axis"], 0, True), 0
    )


def _over_root(x: Pattern, variance: Pattern) -> Pattern:
    """x / sqrt(variance + eps)"""
    radicand = call(ADD, variance, number("eps"), 1)
    return div(x, _power(radicand, aten.sqrt.default, 0.5)) | mul(x, _power(radicand, aten.rsqrt.default, -0.5))


_CENTERED = named("centered", sub(float32("x"), _mean("x", "centered_axis")))


@rules.on(call(aten.native_layer_norm.default, float32("x"), "shape", "weight", "bias", "eps"))
def _layer_norm(node: fx.Node, x: fx.Node, shape: list[Any], weight: Any, bias: Any, eps: float) -> None:
    require(len(shape) == 1, "it normalizes over several axes")
    require_fixed(eps)
    _replace(require_first_result(node), operators.layer_norm, x, -1, [weight, bias], eps)


@rules.on(_over_root(_CENTERED, _mean_square("centered") | _variance("x")))
def _spelled_layer_norm(node: fx.Node, x: fx.Node, centered: fx.Node, centered_axis: int, axis: int, eps: Any) -> None:
    rank = tensor_type(x).rank
    require(rank and axis % rank == centered_axis % rank, "its mean and its variance run along different axes")
    require(type_of(x) == type_of(node), "it changes the type of its input")
    node, weight = _take_constant(node, axis, mul)
    node, bias = _take_constant(node, axis, add)
    _replace(node, operators.layer_norm, x, axis, [weight, bias], eps)


@rules.on(_over_root(float32("x"), _mean_square("x")))
def _rms_norm(node: fx.Node, x: fx.Node, axis: int, eps: Any) -> None:
    require(tensor_type(x).rank and type_of(x) == type_of(node), "it has no axes, or changes the type of its input")
    node, weight = _take_constant(node, axis, mul)
    _replace(node, operators.rms_norm, x, axis, [weight], eps)


def _take_constant(node: fx.Node, axis: int, operation: Callable[..., Pattern]) -> tuple[fx.Node, fx.Node | None]:
    """Moves on to the next node, if that applies a constant along the axis."""
    found = match(named("user", operation("norm", "other")), only_user(node), norm=node)
    values = per_channel(found.other, tensor_type(node), axis) if found else None
    if not found or values is None or type_of(found.user) != type_of(node):
        return node, None
    return found.user, insert_constant(found.user, values.float(), name_of(found.other))


def _replace(node: fx.Node, target: Any, x: fx.Node, axis: int, affine: list[Any], eps: Any) -> None:
    order = list(range(tensor_type(x).rank))
    order.append(order.pop(axis))
    rows = insert_permute(node, x, order)
    fused = insert(node, type_of(rows), target, rows, *affine, number_of(eps))
    replace(node, insert_permute(node, fused, inverse(order)))
