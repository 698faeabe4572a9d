"""Element-wise operators, which work in whatever order their input is held."""

import math
from typing import Any

import torch
from torch import fx

from rushlight.exir.backends.native.matching import require_fixed
from rushlight.exir.backends.xnnpack.builder import Builder, check_tensor
from rushlight.exir.backends.xnnpack.writers import writes
from rushlight.exir.ir.nodes import aten, constant_of, tensor_of, tensor_type
from rushlight.exir.ir.rules import require
from rushlight.exir.ir.types import DimOrder
from rushlight.schema import xnnpack

_UNARY: dict[object, type[xnnpack.Unary]] = {
    aten.abs.default: xnnpack.Abs,
    aten.ceil.default: xnnpack.Ceiling,
    aten.cos.default: xnnpack.Cos,
    aten.exp.default: xnnpack.Exp,
    aten.floor.default: xnnpack.Floor,
    aten.hardswish.default: xnnpack.Hardswish,
    aten.log.default: xnnpack.Log,
    aten.neg.default: xnnpack.Negate,
    aten.sigmoid.default: xnnpack.Sigmoid,
    aten.sin.default: xnnpack.Sin,
    aten.sqrt.default: xnnpack.SquareRoot,
    aten.tanh.default: xnnpack.Tanh,
}
_BINARY: dict[object, type[xnnpack.Binary]] = {
    aten.add.Tensor: xnnpack.Add,
    aten.add.Scalar: xnnpack.Add,
    aten.sub.Tensor: xnnpack.Subtract,
    aten.sub.Scalar: xnnpack.Subtract,
    aten.mul.Tensor: xnnpack.Multiply,
    aten.mul.Scalar: xnnpack.Multiply,
    aten.div.Tensor: xnnpack.Div,
    aten.div.Scalar: xnnpack.Div,
    aten.maximum.default: xnnpack.Maximum,
    aten.minimum.default: xnnpack.Minimum,
    aten._prelu_kernel.default: xnnpack.PReLU,
}


def _write_in_place(builder: Builder, node: fx.Node, x: fx.Node, kind: Any, bounds: Any = None) -> None:
    kind.input_id = builder.read(x, builder.order_of(x))
    builder.write(node, kind, builder.order_of(x), bounds)


@writes(*_UNARY)
def _unary(builder: Builder, node: fx.Node, x: fx.Node) -> None:
    _write_in_place(builder, node, x, _UNARY[node.target]())


@writes(aten.gelu.default)
def _gelu(builder: Builder, node: fx.Node, x: fx.Node, approximate: str) -> None:
    require(
        approximate == "none" and tensor_type(x).dtype is torch.float32, "XNNPACK has only the exact GELU of float32"
    )
    _write_in_place(builder, node, x, xnnpack.Gelu())


@writes(aten.leaky_relu.default)
def _leaky_relu(builder: Builder, node: fx.Node, x: fx.Node, slope: float) -> None:
    require_fixed(slope)
    require(abs(slope) <= torch.finfo(check_tensor(x).dtype).max, "its slope is not finite")
    _write_in_place(builder, node, x, xnnpack.LeakyReLU(slope))


@writes(aten.clamp.default, aten.hardtanh.default, aten.relu.default)
def _clamp(builder: Builder, node: fx.Node, x: fx.Node, low: float | None = 0, high: float | None = None) -> None:
    """XNNPACK and rushlight both fold a clamp into the node before it, when they load the graph."""
    require_fixed(low, high)
    bounds = [-math.inf if low is None else low, math.inf if high is None else high]
    low, high = torch.tensor(bounds, dtype=torch.float64).to(check_tensor(x).dtype).tolist()
    require(low < high, "its lower bound is not below the upper one")
    _write_in_place(builder, node, x, xnnpack.Clamp(), xnnpack.Bounds(low, high))


@writes(aten.pow.Tensor_Scalar)
def _power(builder: Builder, node: fx.Node, x: fx.Node, exponent: float) -> None:
    require(exponent in (2, 3), "XNNPACK has squares and cubes, but no other powers")
    order = builder.order_of(x)
    base = builder.read(x, order)
    if exponent == 2:
        builder.write(node, xnnpack.Square(base), order)
    else:
        builder.write(node, xnnpack.Multiply(builder.add(xnnpack.Square(base), builder.type_of(base)), base), order)


@writes(aten.reciprocal.default)
def _reciprocal(builder: Builder, node: fx.Node, x: fx.Node) -> None:
    _write_binary(builder, node, xnnpack.Div, 1, x)


@writes(aten.rsqrt.default)
def _reciprocal_root(builder: Builder, node: fx.Node, x: fx.Node) -> None:
    """XNNPACK's own node gives NaN for 0."""
    order = builder.order_of(x)
    root = builder.add(xnnpack.SquareRoot(builder.read(x, order)), check_tensor(node).permuted(order))
    builder.write(node, xnnpack.Div(_operand(builder, node, 1, order), root), order)


@writes(*_BINARY)
def _binary(builder: Builder, node: fx.Node, left: Any, right: Any, alpha: Any = 1) -> None:
    require(alpha == 1, "XNNPACK has no alpha")
    _write_binary(builder, node, _BINARY[node.target], left, right)


def _write_binary(builder: Builder, node: fx.Node, kind: type[xnnpack.Binary], *sides: Any) -> None:
    type_ = check_tensor(node)
    variables = [side for side in sides if isinstance(side, fx.Node) and constant_of(side) is None]
    require(all(check_tensor(side).dtype is type_.dtype for side in variables), "its operands have different dtypes")
    order = tensor_type(node).contiguous
    if variables and all(tensor_type(side).rank == type_.rank for side in variables):
        # The side that is broadcast least decides.
        order = builder.order_of(min(variables, key=lambda side: tensor_type(side).shape.count(1)))
    left, right = (_operand(builder, node, side, order) for side in sides)
    builder.write(node, kind(left, right), order)


def _operand(builder: Builder, node: fx.Node, side: Any, order: DimOrder) -> int:
    is_node = isinstance(side, fx.Node)
    if is_node and constant_of(side) is None:
        return builder.read(side, order if tensor_type(side).rank == len(order) else None)
    exact = tensor_of(side) if is_node else torch.tensor(side, dtype=torch.float64)
    stored = exact.to(tensor_type(node).dtype)
    # PyTorch computes with such a number in float32.
    is_lossless = (
        stored.dtype is torch.float32 or exact.dtype is stored.dtype or torch.equal(stored.float(), exact.float())
    )
    require(is_lossless, "float16 can't hold one of its operands")
    return builder.constant(stored[(None,) * (len(order) - stored.ndim)].permute(order), side if is_node else None)
