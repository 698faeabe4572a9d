"""What `quantize` does for backend="xnnpack"."""

import math

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.activations import activation_after
from rushlight.exir.backends.native.matching import float32
from rushlight.exir.backends.xnnpack.layers import GROUP, Grid, xnnpack_layer, xnnpack_quantized_layer
from rushlight.exir.backends.xnnpack.partitioners import XnnpackPartitioner
from rushlight.exir.ir.editing import insert_constant, rewrite, rewrite_by_name
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    calls,
    constant_of,
    is_call,
    name_of,
    named_args,
    origin_of,
    tensor_of,
)
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules
from rushlight.exir.quantize.formats import STATIC
from rushlight.exir.quantize.quantizer import Choice, Layer, Quantizer
from rushlight.exir.quantize.ranges import Channels, Ranges

# XNNPACK refuses scales that are not normal numbers, and so their products.
_LEAST_SCALE = 2.0**-40
# It also refuses a step of the int32 sums that is not within 2^-32 and 2^8 steps of the output.
_LEAST_RATIO, _MOST_RATIO = 2.0**-30, 2.0**7
_LARGEST_BIAS = 2.0**30
# Deeper sums of 255 * 127 could overflow int32, beside a bias.
_MOST_DEPTH = 2**15


class XnnpackQuantizer(Quantizer):
    modes = ("int8", STATIC, "int4")
    scales_whole_rows = True

    def fuse(self, graph: fx.Graph) -> None:
        XnnpackPartitioner().prepare(graph)
        _rules(graph)

    def weight_of(self, node: fx.Node) -> fx.Node | None:
        weight: fx.Node | None = args_of(node)[1] if is_call(node, xnnpack_layer) else None
        return weight if weight is not None and tensor_of(weight)[0].numel() <= _MOST_DEPTH else None

    def channel_axis(self, node: fx.Node) -> int:
        return -1 if tensor_of(args_of(node)[1]).ndim == 2 else 1

    def observed(self, graph: fx.Graph) -> list[Channels]:
        return [(node, self.channel_axis(node)) for node in calls(graph, xnnpack_layer)]

    def choose(self, layer: Layer) -> Choice | None:
        weight = tensor_of(layer.weight)
        if layer.ranges is not None and self._result_ranges(layer).are_finite:
            return Choice(8, "static")
        # XNNPACK quantizes on the fly for no grouped convolution.
        if weight.ndim > 2 and (weight.shape[1] == 1 or named_args(layer.node)["groups"] != 1):
            return None
        return Choice(4 if layer.mode == "int4" and weight.ndim == 2 and weight.shape[1] % GROUP == 0 else 8, "dynamic")

    def pack(self, node: fx.Node, layer: Layer, choice: Choice) -> fx.Node:
        weight, bias = tensor_of(layer.weight), named_args(node)["bias"]
        grids: list[float] = []
        if layer.ranges is not None and choice.arithmetic == "static":
            result = self._result_ranges(layer)
            stored, scales, offsets, grids = _round_static(weight, constant_of(bias), layer.ranges, result)
            bias = None if offsets is None else insert_constant(node, offsets, name_of(bias))
        elif choice.bits == 4:
            stored, scales = _round_groups(weight)
        else:
            scales = _channel_scales(weight)
            stored = _round_channels(weight, scales)
        whole, table = (insert_constant(node, tensor, name_of(layer.weight)) for tensor in (stored, scales))
        return rewrite_by_name(node, xnnpack_quantized_layer, weight=whole, bias=bias, scales=table, grids=grids)

    def _result_ranges(self, layer: Layer) -> Ranges:
        return layer.seen[layer.node, self.channel_axis(layer.node)]


_rules = Rules()


@_rules.on(call(aten.linear.default, float32("x"), "weight", "bias"))
@_rules.on(call(aten.mm.default, float32("x"), "weight") | call(aten.addmm.default, "bias", float32("x"), "weight"))
@_rules.on(call(aten.convolution.default, float32("x"), "weight", "bias", ..., ..., ..., False))
def _respell_as_layer(node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None = None) -> None:
    if any(constant_of(item) is None for item in (weight, bias or weight)) or XnnpackPartitioner().objection(node):
        return
    windows = [*node.args[3:6], node.args[8]] if is_call(node, aten.convolution.default) else [[], [], [], 1]
    if is_call(node, aten.mm.default, aten.addmm.default):
        weight = insert_constant(node, tensor_of(weight).T, name_of(weight))
    last, (name, low, high) = activation_after(node)
    if name != "clamp" or low >= high:
        last, low, high = (last, 0.0, math.inf) if name == "relu" else (node, -math.inf, math.inf)
    rewrite(last, xnnpack_layer, x, weight, bias, *windows, low, high, origin=origin_of(node))


def _channel_scales(weight: Tensor) -> Tensor:
    largest = torch.linalg.vector_norm(weight.flatten(1), math.inf, 1)
    return torch.clamp(largest / 127, min=_LEAST_SCALE)


def _round_channels(weight: Tensor, scales: Tensor) -> Tensor:
    return (weight / scales.view(-1, *[1] * (weight.ndim - 1))).round_().clamp_(-127, 127).to(torch.int8)


def _round_groups(weight: Tensor) -> tuple[Tensor, Tensor]:
    groups = weight.unflatten(1, (-1, GROUP))
    scales = (torch.linalg.vector_norm(groups, math.inf, -1) / 7.5).clamp(min=_LEAST_SCALE).bfloat16()
    stored = (groups / scales.float()[..., None]).round_().clamp_(-8, 7).add_(8).to(torch.uint8).flatten(1)
    return stored[:, ::2] | stored[:, 1::2] << 4, scales


def _round_static(
    weight: Tensor, bias: Tensor | None, ranges: Ranges, result: Ranges
) -> tuple[Tensor, Tensor, Tensor | None, list[float]]:
    before = _grid_over(ranges)
    scales = _channel_scales(weight)
    if bias is not None:
        scales = torch.maximum(scales, bias.detach().abs() / (before.scale * _LARGEST_BIAS))
    after = _grid_over(result, least_scale=float(scales.max()) * before.scale / _MOST_RATIO)
    scales = scales.clamp(min=after.scale / before.scale * _LEAST_RATIO)
    offsets = None if bias is None else (bias.detach() / (scales * before.scale)).round().to(torch.int32)
    return _round_channels(weight, scales), scales, offsets, [*before, *after]


def _grid_over(ranges: Ranges, least_scale: float = _LEAST_SCALE) -> Grid:
    low, high = min(float(ranges.low.min()), 0), max(float(ranges.high.max()), 0)
    scale = float(torch.tensor(max((high - low) / 255, least_scale, _LEAST_SCALE), dtype=torch.float32))
    return Grid(scale, float(round(-low / scale) - 128))
