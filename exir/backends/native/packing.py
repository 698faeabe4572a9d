"""Turns fused layers into the calls that a file holds, with their weights in the layout that the kernels read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native import operators, recurrent
from rushlight.exir.backends.native.experts import experts_layer
from rushlight.exir.backends.native.matching import float32, is_float32
from rushlight.exir.backends.native.panels import pack_groups, pack_panels
from rushlight.exir.backends.native.storage import Storage, narrowest
from rushlight.exir.backends.native.transposed import conv_transpose_layer
from rushlight.exir.ir.editing import insert, insert_constant, rewrite, rewrite_by_name
from rushlight.exir.ir.nodes import (
    Facts,
    aten,
    calls,
    constant_of,
    is_call,
    name_of,
    named_args,
    tensor_of,
    tensor_type,
)
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules
from rushlight.exir.ir.types import TensorType

LAYERS = (
    operators.linear_layer,
    operators.conv_layer,
    recurrent.recurrent_layer,
    experts_layer,
    aten.embedding.default,
)

rules = Rules()


@dataclass(frozen=True)
class Kernel:
    """A layer as its kernel sees it, in any format."""

    name: str  # Of the operator for float32.
    weight: Tensor  # [features, ...], where the rest is the depth of a product, and then the experts if it has any.
    groups: int  # Of features, each with panels of its own.
    sizes: dict[str, Any]  # The arguments that give the weight's shape.

    @staticmethod
    def of(layer: fx.Node) -> "Kernel":
        arguments = named_args(layer)
        weight = tensor_of(arguments["weight"])
        if layer.target is aten.embedding.default:
            return Kernel("embedding", weight, 1, {"rows": len(weight), "width": weight.shape[1]})
        if layer.target is operators.linear_layer:
            return Kernel("linear", weight, 1, {"features": len(weight)})
        if layer.target is recurrent.recurrent_layer:
            return Kernel("recurrence", weight, recurrent.matrices_of(layer)[0], {})
        if layer.target is experts_layer:
            return Kernel("grouped_linear", weight, weight.shape[2], {"features": len(weight)})
        weight = operators.with_height(weight).permute(operators.CHANNELS_LAST)
        features, *kernel, channels = weight.shape
        if layer.target is conv_transpose_layer:
            return Kernel("conv_transpose2d", weight, arguments["groups"], {"features": features, "kernel": kernel})
        is_depthwise = channels == 1 and features == arguments["groups"]
        name, groups = ("depthwise_conv2d", 1) if is_depthwise else ("conv2d", arguments["groups"])
        return Kernel(name, weight, groups, {"features": features, "kernel": kernel})

    @property
    def has_experts(self) -> bool:
        """A row then meets one group, and not all."""
        return self.name == "grouped_linear"

    @property
    def _by_expert(self) -> Tensor:
        """The first axis is then the outermost in memory."""
        return self.weight.permute(2, 0, 1)

    def matrices(self) -> Iterator[Tensor]:
        """Each group's [features, depth]."""
        if self.has_experts:
            return (self._by_expert[expert] for expert in range(self.groups))
        return (part.flatten(1) for part in self.weight.split(len(self.weight) // self.groups))

    def storage(self, scale: Tensor | None) -> Storage:
        """As few bits as hold the weight exactly. A depthwise one is small, and each pixel reads it, so it stays."""
        if self.has_experts:
            return narrowest(self._by_expert)
        return Storage(torch.float32) if self.name == "depthwise_conv2d" else narrowest(self.weight, scale)

    def packed_floats(self, storage: Storage) -> Tensor:
        if self.name == "depthwise_conv2d":
            return self.weight[..., 0].permute(1, 2, 0).contiguous()
        if self.has_experts:
            return pack_groups(self._by_expert, storage.dtype)
        return pack_panels(storage.factored(self.weight), self.groups, storage.dtype)


def tied_tables(graph: fx.Graph) -> set[fx.Node]:
    """The weights that are packed for a linear layer, so that an embedding can read them in that form."""
    tables = (named_args(lookup)["weight"] for lookup in calls(graph, aten.embedding.default))
    elsewhere = {
        table for table in tables if Facts(table).is_tied and is_float32(table) and constant_of(table) is not None
    }
    return elsewhere | {named_args(layer)["weight"] for layer in calls(graph, operators.linear_layer)}


@rules.on(call((*LAYERS, conv_transpose_layer)))
def _pack(node: fx.Node, packed: dict[object, tuple[Tensor, Storage]], tied: set[fx.Node]) -> None:
    weight, bias = named_args(node)["weight"], named_args(node).get("bias")
    if node.target is aten.embedding.default and weight not in tied:
        return
    kernel = Kernel.of(node)
    scale = Facts(weight).scale if bias is None or constant_of(bias) is not None else None
    key = weight, kernel.groups, kernel.name == "depthwise_conv2d", scale is None
    if key not in packed:
        storage = kernel.storage(scale)
        packed[key] = kernel.packed_floats(storage), storage
    tensor, storage = packed[key]
    stored = insert_constant(node, tensor, name_of(weight))
    packed[key] = tensor_of(stored), storage
    if storage.scale is not None:
        shift = torch.zeros_like(storage.scale) if bias is None else tensor_of(bias)
        bias = insert_constant(node, torch.stack([storage.scale, shift]), name_of(bias or weight))
    op = getattr(torch.ops.rushlight, kernel.name).default
    rewrite_by_name(node, op, panels=stored, weight=stored, bias=bias, **kernel.sizes)


@rules.on(call(aten.embedding.default, float32("table")))
def _narrow_table(node: fx.Node, table: fx.Node, **_: object) -> None:
    """A table that no layer shares stays in rows, and those that are looked up are widened."""
    constant, lookups = constant_of(table), list(table.users)
    if constant is None or not all(is_call(user, aten.embedding.default) for user in lookups):
        return
    if (dtype := narrowest(constant).dtype) is torch.float32:
        return
    narrow = insert_constant(min(lookups), constant.to(dtype), name_of(table))
    for lookup in lookups:
        rows = insert(lookup, TensorType(dtype, tensor_type(lookup).shape), lookup.target, narrow, *lookup.args[1:])
        Facts(rewrite(lookup, aten._to_copy.default, rows, torch.float32)).objection = "it widens a table's rows"
