"""Quantizes the native backend's fused layers, and chooses the arithmetic of each."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, fx

from rushlight.exir.backends import native
from rushlight.exir.backends.native import operators as floats
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.native.panels import PANEL, unpack_panels
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    constant_of,
    insert_constant,
    is_call,
    named_args,
    rewrite,
    tensor_type,
)
from rushlight.exir.quantize import operators
from rushlight.exir.quantize.formats import FORMATS, round_groups
from rushlight.exir.quantize.options import MODES
from rushlight.exir.quantize.quantizer import Layer, Quantizer
from rushlight.exir.quantize.static import fix_ranges

_BITS = {"int16": 16, "int8": 8, "int8-static": 8, "int4": 4}
# Fixed ranges need no groups, but this keeps a sum within int32 at any depth.
_STATIC_GROUP = 16384
_LAYERS = {
    floats.linear: operators.quantized_linear,
    floats.conv2d: operators.quantized_conv2d,
    floats.depthwise_conv2d: operators.quantized_depthwise_conv2d,
}
_EMBEDDINGS = (aten.embedding.default, floats.embedding)
_EPILOGUE_LENGTH = 5

# Timed on a Zen 5. With fewer features or channels than this, rounding the input costs more than integers save.
_FEWEST_FEATURES = 40
_FEWEST_CHANNELS = 32
# Winograd's convolution in float32 is quicker than a direct one in integers, unless the image is smaller than this,
# or there are features enough to share the cost of rounding each patch.
_WINOGRAD_PIXELS = 100
# With fixed ranges rounding is cheap, but each row still needs this many multiply-adds to pay for it.
_SMALLEST_STATIC_WEIGHT = 1024


class NativeQuantizer(Quantizer):
    modes = MODES

    def prepare(self, graph: fx.Graph) -> None:
        native.fuse(graph)

    def weight_of(self, node: fx.Node) -> fx.Node | None:
        if not is_call(node, *_LAYERS, *_EMBEDDINGS):
            return None
        weight: fx.Node = args_of(node)[0 if node.target in _EMBEDDINGS else 1]
        constant = constant_of(weight)
        if constant is None or constant.numel() == 0 or not is_float32(weight):
            return None
        # A table of a few rows would grow, by being padded to a panel.
        return None if node.target is aten.embedding.default and len(constant) < PANEL else weight

    def channel_axis(self, node: fx.Node) -> int | None:
        return -1 if node.target is floats.linear else 1 if node.target is floats.conv2d else None

    def rewrite(self, layer: Layer) -> fx.Node:
        return _rewrite_embedding(layer) if layer.node.target in _EMBEDDINGS else _rewrite_product(layer)


@dataclass(frozen=True)
class _Weights:
    panels: Tensor
    scales: Tensor
    sums: Tensor  # Of each feature's weights, after rounding.

    @staticmethod
    def of(matrix: Tensor, bits: int, groups: int) -> "_Weights":
        layout = FORMATS[bits]
        whole, scales = round_groups(matrix, bits, layout.group if layout.has_group_scales else matrix.shape[1])
        sums = whole.sum(1, dtype=torch.float64) * scales[:, 0]
        return _Weights(layout.pack(whole, groups), layout.pack_scales(scales, groups), sums)

    def insert(self, layer: Layer) -> list[fx.Node]:
        return [insert_constant(layer.node, tensor, layer.weight.meta["name"]) for tensor in (self.panels, self.scales)]


def _rewrite_embedding(layer: Layer) -> fx.Node:
    node, bits = layer.node, _bits(layer)
    panels, scales = _plain_weights(layer, bits, 1).insert(layer)
    rows = node.args[1] if node.target is floats.embedding else tensor_type(layer.weight).shape[0]
    sizes = rows, tensor_type(node).shape[-1]
    indices = named_args(node)["indices"]
    return rewrite(node, operators.quantized_embedding, panels, *sizes, scales, bits, FORMATS[bits].group, indices)


def _rewrite_product(layer: Layer) -> fx.Node:
    node, bits = layer.node, _bits(layer)
    x, _, *sizes = args_of(node)[:-_EPILOGUE_LENGTH]
    bias, *epilogue = args_of(node)[-_EPILOGUE_LENGTH:]
    shape = list(layer.weight.meta["constant"].shape)
    groups = shape[0]
    if node.target is floats.depthwise_conv2d:
        sizes, groups = [shape[2], shape[:2], *sizes], 1

    arithmetic = _arithmetic(layer, bits)
    if arithmetic == "static":
        assert layer.ranges is not None
        # A weight that takes in the scales of one input would be stored again for another.
        fixed = fix_ranges(_matrix(layer), groups, layer.ranges, balances=len(layer.sharers) == 1)
        weights = _Weights.of(fixed.weight, bits, groups)
        shift = -fixed.zero_point * fixed.scale * weights.sums + (0 if bias is None else bias.meta["constant"].detach())
        name = layer.weight.meta["name"]
        bias = insert_constant(node, shift.float(), name if bias is None else bias.meta["name"])
        weights = _Weights(weights.panels, weights.scales * fixed.scale, weights.sums)
        inputs = [_STATIC_GROUP, arithmetic, insert_constant(node, fixed.multipliers, name), fixed.zero_point]
    else:
        weights = _plain_weights(layer, bits, groups)
        inputs = [FORMATS[bits].group, arithmetic, None, 0]

    panels, scales = weights.insert(layer)
    meta = node.meta
    new = rewrite(node, _LAYERS[node.target], x, panels, *sizes, scales, bits, *inputs, bias, *epilogue)  # type: ignore[index]
    first = len(new.args) - _EPILOGUE_LENGTH
    needs = {0: meta["needs"][0], first: (0,), first + 1: meta["needs"][0]}
    new.meta.update(needs=needs, dim_order=meta.get("dim_order"))
    return new


def _plain_weights(layer: Layer, bits: int, groups: int) -> _Weights:
    if (bits, groups) not in layer.memo:
        layer.memo[bits, groups] = _Weights.of(_matrix(layer), bits, groups)
    weights: _Weights = layer.memo[bits, groups]
    return weights


def _matrix(layer: Layer) -> Tensor:
    """The weight as [features, depth]."""
    node = layer.node
    weight: Tensor = layer.weight.meta["constant"].detach()
    if node.target is floats.depthwise_conv2d:
        return weight.flatten(0, 1).T
    if node.target is aten.embedding.default:
        return weight
    return unpack_panels(weight, args_of(node)[1 if node.target is floats.embedding else 2])


def _bits(layer: Layer) -> int:
    """Two kinds of weight lose too much in 4 bits: depthwise ones, and a table that is also the output layer."""
    targets = {node.target for node in layer.sharers}
    is_tied = floats.linear in targets and not targets.isdisjoint(_EMBEDDINGS)
    return max(_BITS[layer.mode], 8 if is_tied or floats.depthwise_conv2d in targets else 0)


def _arithmetic(layer: Layer, bits: int) -> str:
    node = layer.node
    if node.target is floats.depthwise_conv2d:
        return "float"
    arguments = named_args(node)
    groups, _, depth, _ = layer.weight.meta["constant"].shape
    features, taps = arguments["features"] // groups, math.prod(arguments.get("kernel", []))
    # The zero point is made up for in the bias.
    if layer.ranges is not None and (arguments["bias"] is None or constant_of(arguments["bias"]) is not None):
        pays = depth * features >= _SMALLEST_STATIC_WEIGHT and features >= PANEL
        return "static" if pays else "float"
    if features < _FEWEST_FEATURES or depth // taps < _FEWEST_CHANNELS:
        return "float"
    return "float" if features < FORMATS[bits].winograd_features and _suits_winograd(node) else "dynamic"


def _suits_winograd(node: fx.Node) -> bool:
    arguments = named_args(node)
    if arguments.get("kernel") != [3, 3] or arguments["stride"] != [1, 1] or arguments["dilation"] != [1, 1]:
        return False
    pixels = tensor_type(node).numel // arguments["features"]
    return not isinstance(pixels, int) or pixels >= _WINOGRAD_PIXELS
