"""Turns fused layers into the calls that a file holds, with their weights in the layout that the kernels read."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.panels import pack_panels
from rushlight.exir.ir.editing import insert_constant, rewrite_by_name
from rushlight.exir.ir.nodes import aten, calls, name_of, named_args, tensor_of
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules

LAYERS = (operators.linear_layer, operators.conv_layer, aten.embedding.default)

rules = Rules()


@dataclass(frozen=True)
class Kernel:
    """A layer as its kernel sees it, in any format."""

    name: str  # Of the operator for float32.
    weight: Tensor  # [features, ...], where the rest is the depth of a product.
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
        weight = operators.with_height(weight).permute(operators.CHANNELS_LAST)
        features, *kernel, channels = weight.shape
        is_depthwise = channels == 1 and features == arguments["groups"]
        name, groups = ("depthwise_conv2d", 1) if is_depthwise else ("conv2d", arguments["groups"])
        return Kernel(name, weight, groups, {"features": features, "kernel": kernel})

    def packed_floats(self) -> Tensor:
        if self.name == "depthwise_conv2d":
            return self.weight[..., 0].permute(1, 2, 0).contiguous()
        return pack_panels(self.weight.flatten(1), self.groups)


def tied_tables(graph: fx.Graph) -> set[fx.Node]:
    """The weights that are packed for a linear layer, so that an embedding can read them in that form."""
    return {named_args(layer)["weight"] for layer in calls(graph, operators.linear_layer)}


@rules.on(call(LAYERS))
def _pack(node: fx.Node, packed: dict[object, Tensor], tied: set[fx.Node]) -> None:
    weight = named_args(node)["weight"]
    if node.target is not aten.embedding.default or weight in tied:
        kernel = Kernel.of(node)
        key = weight, kernel.groups, kernel.name == "depthwise_conv2d"
        if key not in packed:
            packed[key] = kernel.packed_floats()
        stored = insert_constant(node, packed[key], name_of(weight))
        rewrite_by_name(node, getattr(operators, kernel.name), panels=stored, weight=stored, **kernel.sizes)
