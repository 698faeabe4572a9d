"""Operators that only move elements."""

import operator
from typing import Any

import torch
from torch import fx

from rushlight.exir.backends.native.matching import require_fixed
from rushlight.exir.backends.xnnpack.builder import Builder, check_tensor
from rushlight.exir.backends.xnnpack.writers import writes
from rushlight.exir.ir.nodes import aten, constant_of, tensor_type
from rushlight.exir.ir.rules import require
from rushlight.exir.ir.types import DimOrder, Size
from rushlight.schema import xnnpack

_CONCATENATIONS = {2: xnnpack.Concatenate2, 3: xnnpack.Concatenate3, 4: xnnpack.Concatenate4, 5: xnnpack.Concatenate5}


@writes(operator.getitem)
def _item(builder: Builder, node: fx.Node, results: fx.Node, index: int) -> None:
    """The writer of a call with several results has written them."""


@writes(aten.permute.default)
def _permute(builder: Builder, node: fx.Node, x: fx.Node, axes: list[int]) -> None:
    held = builder.order_of(x)
    builder.hold(node, builder.read(x, held), tuple(axes.index(axis) for axis in held))


@writes(aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)
def _reshape(builder: Builder, node: fx.Node, x: fx.Node, _: Any) -> None:
    builder.hold(node, builder.reshape(builder.read(x), check_tensor(node).shape))


@writes(aten.slice.Tensor)
def _slice(builder: Builder, node: fx.Node, x: fx.Node, axis: int, start: int | None, end: Any, step: int) -> None:
    require_fixed(start, end, step)
    require(step == 1, "a slice in XNNPACK has no step")
    order = builder.order_of(x)
    builder.hold(node, _narrow(builder, x, order, axis, start or 0, tensor_type(node).shape[axis]), order)


@writes(aten.select.int)
def _select(builder: Builder, node: fx.Node, x: fx.Node, axis: int, index: int) -> None:
    require_fixed(index)
    row = _narrow(builder, x, tuple(range(tensor_type(x).rank)), axis, index, 1)
    builder.hold(node, builder.reshape(row, check_tensor(node).shape))


def _narrow(builder: Builder, x: fx.Node, order: DimOrder, axis: int, start: int, length: Size) -> int:
    type_ = check_tensor(x)
    require(type_.is_static, "a slice in XNNPACK has no dynamic sizes")
    position = order.index(axis % type_.rank)
    starts, sizes = [0] * type_.rank, [int(type_.shape[held]) for held in order]
    starts[position], sizes[position] = slice(start, None).indices(sizes[position])[0], int(length)
    return builder.add(xnnpack.StaticSlice(type_.rank, starts, sizes, builder.read(x, order)), type_.reshaped(*sizes))


@writes(aten.cat.default)
def _concatenate(builder: Builder, node: fx.Node, parts: list[fx.Node], axis: int) -> None:
    type_ = check_tensor(node)
    require(all(check_tensor(part).dtype is type_.dtype for part in parts), "its parts have different dtypes")
    order = builder.order_of(min(parts, key=lambda part: constant_of(part) is not None))
    position = order.index(axis % type_.rank)
    values = [builder.read(part, order) for part in parts]
    while len(values) > 1:
        count = min(len(values), max(_CONCATENATIONS))
        joined, values = values[:count], values[count:]
        shape = list(type_.permuted(order).shape)
        shape[position] = sum(builder.type_of(value).shape[position] for value in joined)
        ids = {f"input{i}_id": value for i, value in enumerate([*joined, *[xnnpack.NO_VALUE] * (5 - count)], 1)}
        values.insert(0, builder.add(_CONCATENATIONS[count](position, **ids), type_.reshaped(*shape)))
    builder.hold(node, values[0], order)


@writes(aten.constant_pad_nd.default)
def _pad(builder: Builder, node: fx.Node, x: fx.Node, amounts: list[int], filler: float) -> None:
    require_fixed(amounts, filler)
    require(min(amounts, default=0) >= 0, "padding in XNNPACK can't crop")
    order = builder.order_of(x)
    builder.hold(node, padded(builder, x, order, amounts, filler), order)


def padded(builder: Builder, x: fx.Node, order: DimOrder, amounts: list[int], filler: float = 0) -> int:
    """`amounts` go from the last axis backwards, as PyTorch lists them."""
    type_ = check_tensor(x)
    backwards = [*amounts, *[0] * (2 * type_.rank - len(amounts))]
    before, after = ([backwards[2 * (type_.rank - 1 - axis) + side] for axis in order] for side in (0, 1))
    shape = [type_.shape[axis] + first + last for axis, first, last in zip(order, before, after, strict=True)]
    stored = float(torch.tensor(filler, dtype=torch.float64).to(type_.dtype))
    return builder.add(xnnpack.StaticConstantPad(before, after, stored, builder.read(x, order)), type_.reshaped(*shape))
