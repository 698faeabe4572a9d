"""Chooses the format and the arithmetic of each of the native backend's layers."""

import dataclasses
from collections.abc import Sequence

from torch import fx

from rushlight.exir.backends import native
from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.native.packing import LAYERS, Kernel
from rushlight.exir.backends.native.panels import PANEL
from rushlight.exir.backends.native.storage import Storage, narrowest
from rushlight.exir.ir.nodes import Facts, aten, calls, constant_of, is_call, named_args, tensor_of, tensor_type
from rushlight.exir.quantize import attention, byte_flow, refining
from rushlight.exir.quantize.byte_layers import note_ranges, pack_bytes, suits_bytes
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, WeightFormat
from rushlight.exir.quantize.gains import squared_gains
from rushlight.exir.quantize.grids import is_image
from rushlight.exir.quantize.joining import join_projections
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
        return {"linear": -1, "conv2d": 1, "depthwise_conv2d": 1}.get(Kernel.of(node).name)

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
        join_projections(graph)

    def choose(self, layer: Layer) -> Choice:
        kernels = layer.memo["kernels"] = layer.memo.get("kernels") or {Kernel.of(node).name for node in layer.sharers}
        chosen = FORMAT_OF_MODE[layer.mode]
        # Two kinds of weight lose too much in fewer bits: depthwise ones, and a table that is also the output layer.
        if "depthwise_conv2d" in kernels or {"linear", "embedding"} <= kernels:
            chosen = max(chosen, FORMAT_OF_MODE["int8"], key=lambda row: row.bits)
        return Choice(chosen.bits, _arithmetic(layer, chosen))

    def refine(self, methods: Sequence[Sampled]) -> None:
        refining.refine(methods)

    def pack(self, node: fx.Node, layer: Layer, choice: Choice) -> fx.Node:
        return pack_bytes(node, layer) if choice.arithmetic == "bytes" else pack_integers(node, layer, choice)

    def connect(self, graph: fx.Graph, seen: Seen) -> None:
        byte_flow.connect(graph, seen)


def _is_lone_table(node: fx.Node, weight: fx.Node) -> bool:
    return node.target is aten.embedding.default and not any(
        is_call(user, operators.linear_layer) for user in weight.users
    )


def _arithmetic(layer: Layer, chosen: WeightFormat) -> str:
    if layer.ranges is not None and suits_bytes(layer.node):
        note_ranges(layer)
        return "bytes"
    kernel = Kernel.of(layer.node)
    if kernel.name == "recurrence":
        return "dynamic"
    if kernel.name not in ("linear", "conv2d"):
        return "float"
    features, channels = len(kernel.weight) // kernel.groups, kernel.weight.shape[-1]
    if features < _FEWEST_FEATURES or channels < _FEWEST_CHANNELS:
        return "float"
    return "float" if features < chosen.winograd_features and suits_winograd(layer.node, kernel) else "dynamic"


def suits_winograd(node: fx.Node, kernel: Kernel) -> bool:
    arguments = named_args(node)
    if kernel.sizes.get("kernel") != [3, 3] or arguments["stride"] != [1, 1] or arguments["dilation"] != [1, 1]:
        return False
    pixels = tensor_type(node).numel // len(kernel.weight)
    return not isinstance(pixels, int) or pixels >= _WINOGRAD_PIXELS
