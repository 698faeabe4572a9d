"""Rushlight's own operators. `fuse` finds work for them, `quantize` may choose formats, and `pack` lays weights out."""

from collections.abc import Callable

from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.native import (
    activations,
    attention,
    bags,
    chains,
    experts,
    gates,
    images,
    joining,
    layers,
    modulation,
    norms,
    operators,
    packing,
    recurrent,
    reordering,
    resizing,
    rotary,
    separable,
    sequences,  # noqa: F401 (it defines operators)
    training,
    transposed,
    widening,
)
from rushlight.exir.ir.nodes import aten, calls

# Operators that stay whole for `fuse`, if the function says so of their arguments.
PRESERVED: dict[OpOverload, Callable[..., bool]] = {
    aten.instance_norm.default: images.is_fusable_instance_norm,
    aten.linear.default: layers.is_fusable_linear,
    aten.scaled_dot_product_attention.default: attention.is_fusable_attention,
}
# Operators that are decomposed into fused ones.
REWRITES = training.BATCH_NORMS | recurrent.REWRITES | bags.REWRITES | resizing.REWRITES


def fuse(graph: fx.Graph) -> None:
    """Replace patterns of ATen operators with fused ones, whose weights are still as the model has them."""
    widening.widen(graph)
    for rules in (
        activations.rules,
        attention.rules,
        norms.rules,
        rotary.rules,
        layers.products,
        reordering.rules,
        layers.linears,
        layers.convolutions,
        recurrent.rules,
        experts.rules,
    ):
        rules(graph)
    has_convolutions = any(calls(graph, operators.conv_layer, transposed.conv_transpose_layer))
    images.rules(graph, "" if has_convolutions else "with no fused convolution, channels-last costs more than it saves")
    if any(calls(graph, aten.convolution_backward.default)):
        training.rules(graph)


def pack(graph: fx.Graph) -> None:
    """Give each layer that is still in float32 its kernel, and its weight the layout and the dtype which that reads."""
    gates.rules(graph)
    packing.rules(graph, packed={}, tied=packing.tied_tables(graph))
    modulation.scales(graph)
    modulation.shifts(graph)
    chains.rules(graph)
    separable.rules(graph)
    joining.join_siblings(graph, operators.linear)
    joining.join_siblings(graph, operators.conv2d)
    bags.rules(graph)
