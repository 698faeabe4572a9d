"""Chooses the format and the arithmetic of each of the native backend's layers."""

import dataclasses
from collections.abc import Sequence

from torch import fx

from rushlight.exir.backends import native
from rushlight.exir.backends.native import experts, operators, separable
from rushlight.exir.backends.native.joining import join_siblings
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.native.packing import LAYERS, Kernel, tied_tables
from rushlight.exir.backends.native.panels import PANEL
from rushlight.exir.backends.native.storage import Storage, narrowest
from rushlight.exir.ir.nodes import Facts, aten, calls, constant_of, is_call, named_args, tensor_of, tensor_type
from rushlight.exir.quantize import attention, byte_flow, refining
from rushlight.exir.quantize.byte_layers import pack_bytes, suits_bytes
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, WeightFormat
from rushlight.exir.quantize.gains import squared_gains
from rushlight.exir.quantize.grids import is_image
from rushlight.exir.quantize.operators import quantized_linear
from rushlight.exir.quantize.packing import pack_integers
from rushlight.exir.quantize.quantizer import AUTO, Choice, Layer, Quantizer, Sampled
from rushlight.exir.quantize.ranges import Channels, Seen

# Timed on a Zen 5. With fewer features or channels than this, rounding the input costs more than integers save.
_FEWEST_FEATURES = 40
_FEWEST_CHANNELS = 32
# Winograd's convolution in float32 is quicker than a direct one in integers, unless the image is smaller than this,
# or there are features enough to share the cost of rounding each patch.
_WINOGRAD_PIXELS = 100


class NativeQuantizer(Quantizer):
    modes = (*FORMAT_OF_MODE, AUTO)
    objection = "it is quicker in float, as one kernel with the layers around it"

    def fuse(self, graph: fx.Graph) -> None:
        native.fuse(graph)

    def weight_of(self, node: fx.Node) -> fx.Node | None:
        weight = named_args(node)["weight"] if is_call(node, *LAYERS) else None
        constant = constant_of(weight)
        if weight is None or constant is None or constant.numel() == 0 or not is_float32(weight):
            return None
        # A table of a few rows would grow, by being padded to a panel.
        return None if _is_lone_table(node, weight) and len(constant) < PANEL else weight

    def channel_axis(self, node: fx.Node) -> int | None:
        return {"linear": -1, "grouped_linear": -1, "conv2d": 1, "depthwise_conv2d": 1}.get(Kernel.of(node).name)

    def routers(self, graph: fx.Graph) -> set[fx.Node]:
        return experts.routers(graph)

    def observed(self, graph: fx.Graph) -> list[Channels]:
        images = [node for node in graph.nodes if node.op != "get_attr" and is_image(node)]
        return [(image, 1) for image in images] if any(calls(graph, operators.conv_layer)) else []

    def weigh(self, graph: fx.Graph, seen: Seen) -> Seen:
        gains = squared_gains(graph)
        return {
            key: dataclasses.replace(seen[key], squared_gains=gains[key[0]])
            for key in self.observed(graph)
            if key in seen
        }

    def float_bytes(self, node: fx.Node, weight: fx.Node) -> int:
        if _is_lone_table(node, weight):
            return tensor_of(weight).numel() * narrowest(tensor_of(weight)).dtype.itemsize
        kernel = Kernel.of(node)
        dtype = kernel.storage(Facts(weight).scale).dtype
        return dataclasses.replace(kernel, weight=kernel.weight.to("meta")).packed_floats(Storage(dtype)).nbytes

    def streamline(self, graph: fx.Graph) -> None:
        attention.rules(graph)
        join_siblings(graph, quantized_linear)

    def choose(self, layer: Layer) -> Choice | None:
        kernels = layer.memo["kernels"] = layer.memo.get("kernels") or {Kernel.of(node).name for node in layer.sharers}
        chosen = FORMAT_OF_MODE[layer.mode]
        # Two kinds of weight lose too much in fewer bits: depthwise ones, and a table that is also the output layer.
        if "depthwise_conv2d" in kernels or {"linear", "embedding"} <= kernels:
            chosen = max(chosen, FORMAT_OF_MODE["int8"], key=lambda row: row.bits)
        arithmetic = _arithmetic(layer, chosen)
        return None if arithmetic != "bytes" and _is_in_narrow_block(layer.node) else Choice(chosen.bits, arithmetic)

    def refine(self, methods: Sequence[Sampled]) -> None:
        refining.refine(methods)

    def pack(self, node: fx.Node, layer: Layer, choice: Choice) -> fx.Node:
        return pack_bytes(node, layer) if choice.arithmetic == "bytes" else pack_integers(node, layer, choice)

    def connect(self, graph: fx.Graph, seen: Seen) -> None:
        byte_flow.connect(graph, seen)


def _is_lone_table(node: fx.Node, weight: fx.Node) -> bool:
    return node.target is aten.embedding.default and weight not in tied_tables(node.graph)


def _arithmetic(layer: Layer, chosen: WeightFormat) -> str:
    if layer.ranges is not None and suits_bytes(layer.node):
        return "bytes"
    kernel = Kernel.of(layer.node)
    if kernel.name in ("recurrence", "grouped_linear"):
        return "dynamic"
    if kernel.name not in ("linear", "conv2d"):
        return "float"
    if _is_narrow(layer.node):
        return "float"
    has_few_features = len(kernel.weight) // kernel.groups < chosen.winograd_features
    return "float" if has_few_features and suits_winograd(layer.node, kernel) else "dynamic"


def _is_narrow(node: fx.Node) -> bool:
    kernel = Kernel.of(node)
    # Patches that don't overlap are the rows of a linear layer, however few channels they have.
    is_tiled = kernel.name == "conv2d" and kernel.sizes["kernel"] == named_args(node)["stride"]
    channels = kernel.weight.shape[1:].numel() if is_tiled else kernel.weight.shape[-1]
    return len(kernel.weight) // kernel.groups < _FEWEST_FEATURES or channels < _FEWEST_CHANNELS


def _is_in_narrow_block(node: fx.Node) -> bool:
    """In float such a block's images stay in the cache, which saves more than integers would. Its weights are few."""
    blocks = (separable.block_around(item) for item in [node, *node.all_input_nodes[:1], *node.users])
    return any(
        node in block and any(_is_narrow(layer) for layer in (block.expansion, block.projection) if layer)
        for block in blocks
        if block
    )


def suits_winograd(node: fx.Node, kernel: Kernel) -> bool:
    arguments = named_args(node)
    if kernel.sizes.get("kernel") != [3, 3] or arguments["stride"] != [1, 1] or arguments["dilation"] != [1, 1]:
        return False
    pixels = tensor_type(node).numel // len(kernel.weight)
    return not isinstance(pixels, int) or pixels >= _WINOGRAD_PIXELS
