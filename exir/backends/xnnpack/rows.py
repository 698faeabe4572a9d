"""Operators that work along the innermost axis: matrix products, softmax and the mean."""

from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.xnnpack.builder import DATATYPES, MOST_AXES, Builder, check_tensor
from rushlight.exir.backends.xnnpack.images import write_spatial_mean
from rushlight.exir.backends.xnnpack.writers import writes
from rushlight.exir.ir.nodes import aten, tensor_type
from rushlight.exir.ir.rules import require
from rushlight.exir.ir.types import DimOrder
from rushlight.schema import xnnpack


def is_writable_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    tensors = [weight] if bias is None else [weight, bias]
    if not all(isinstance(size, int) and size > 0 for tensor in tensors for size in tensor.shape):
        return False
    return is_writable(input) and weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])


def is_writable(x: Tensor, *_: Any) -> bool:
    is_empty = any(isinstance(size, int) and size == 0 for size in x.shape)
    return x.dtype in DATATYPES and 1 <= x.ndim <= MOST_AXES and not is_empty


def ending_in(builder: Builder, x: fx.Node, axis: int) -> DimOrder:
    """The order in which `x` is held, with that axis moved innermost."""
    last = axis % check_tensor(x).rank
    return (*(other for other in builder.order_of(x) if other != last), last)


@writes(aten.linear.default)
def _linear(builder: Builder, node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None, flags: int = 0) -> None:
    require(check_tensor(weight).is_static, "its right side has dynamic sizes")
    features = check_tensor(node).shape[-1]
    require(bias is None or check_tensor(bias).shape == (features,), "what it adds is not one number for each column")
    order = ending_in(builder, x, -1)
    bias_id = xnnpack.NO_VALUE if bias is None else builder.read(bias)
    layer = xnnpack.FullyConnected(builder.read(x, order), builder.read(weight), bias_id, flags=flags)
    builder.write(node, layer, order)


@writes(aten.mm.default)
def _mm(builder: Builder, node: fx.Node, left: fx.Node, right: fx.Node) -> None:
    _linear(builder, node, left, right, None, xnnpack.TRANSPOSED)


@writes(aten.addmm.default)
def _addmm(builder: Builder, node: fx.Node, bias: fx.Node, left: fx.Node, right: fx.Node, *factors: Any) -> None:
    require(factors == (1, 1), "XNNPACK has no alpha and beta")
    _linear(builder, node, left, right, bias, xnnpack.TRANSPOSED)


@writes(aten.bmm.default)
def _bmm(builder: Builder, node: fx.Node, left: fx.Node, right: fx.Node) -> None:
    builder.write(node, xnnpack.BatchMatrixMultiply(builder.read(left), builder.read(right)))


@writes(aten._softmax.default)
def _softmax(builder: Builder, node: fx.Node, x: fx.Node, axis: int, half_to_float: bool) -> None:
    require(not half_to_float, "it changes the dtype")
    order = ending_in(builder, x, axis)
    builder.write(node, xnnpack.Softmax(builder.read(x, order)), order)


@writes(aten.mean.dim)
def _mean(builder: Builder, node: fx.Node, x: fx.Node, axes: list[int] | None, keepdim: bool, dtype: Any) -> None:
    type_ = check_tensor(x)
    require(check_tensor(node).dtype is type_.dtype, "it changes the dtype")
    reduced = sorted(axis % type_.rank for axis in axes or ())
    if type_.rank == 4 and reduced == [2, 3]:
        write_spatial_mean(builder, node, x, keepdim)
        return
    length = type_.shape[-1]
    require(
        reduced == [type_.rank - 1] and isinstance(length, int) and type_.dtype is torch.float32,
        "XNNPACK averages only the pixels of images, and float32 rows of a fixed length",
    )
    weights = builder.constant(torch.full((1, int(length)), 1 / length))
    means = xnnpack.FullyConnected(builder.read(x), weights, xnnpack.NO_VALUE)
    value = builder.add(means, type_.reshaped(*type_.shape[:-1], 1))
    builder.hold(node, value if keepdim else builder.reshape(value, tensor_type(node).shape))
