"""What `quantize` does for backend="xnnpack"."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.activations import activation_after
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.xnnpack.layers import GROUP, Grid, xnnpack_layer, xnnpack_quantized_layer
from rushlight.exir.backends.xnnpack.partitioners import XnnpackPartitioner
from rushlight.exir.ir.nodes import args_of, aten, calls, constant_of, insert_constant, is_call, origin_of, rewrite
from rushlight.exir.quantize.options import STATIC
from rushlight.exir.quantize.quantizer import Layer, Quantizer, Ranges

# XNNPACK refuses scales that are not normal numbers, and so their products.
_LEAST_SCALE = 2.0**-40
# It also refuses a step of the int32 sums that is not within 2^-32 and 2^8 steps of the output.
_LEAST_RATIO, _MOST_RATIO = 2.0**-30, 2.0**7
_LARGEST_BIAS = 2.0**30
# Deeper sums of 255 * 127 could overflow int32, beside a bias.
_MOST_DEPTH = 2**15


class XnnpackQuantizer(Quantizer):
    modes = ("int8", STATIC, "int4")

    def prepare(self, graph: fx.Graph) -> None:
        partitioner = XnnpackPartitioner()
        partitioner.prepare(graph)
        for node in calls(graph, aten.linear.default, aten.mm.default, aten.addmm.default, aten.convolution.default):
            if is_float32(node) and partitioner.objection(node) is None:
                _respell_as_layer(node)

    def weight_of(self, node: fx.Node) -> fx.Node | None:
        weight: fx.Node | None = args_of(node)[1] if is_call(node, xnnpack_layer) else None
        return weight if weight is not None and weight.meta["constant"][0].numel() <= _MOST_DEPTH else None

    def channel_axis(self, node: fx.Node) -> int:
        return -1 if args_of(node)[1].meta["constant"].ndim == 2 else 1

    def rewrite(self, layer: Layer) -> fx.Node:
        x, _, bias, *options = args_of(layer.node)
        weight = layer.weight.meta["constant"].detach()
        grids: list[float] = []
        if layer.ranges is not None and math.isfinite(sum(layer.ranges.result)):
            stored, scales, offsets, grids = _round_static(weight, constant_of(bias), layer.ranges)
            bias = None if offsets is None else insert_constant(layer.node, offsets, bias.meta["name"])
        elif weight.ndim > 2 and (weight.shape[1] == 1 or options[3] != 1):
            # XNNPACK quantizes on the fly for no grouped convolution.
            return layer.node
        elif layer.mode == "int4" and weight.ndim == 2 and weight.shape[1] % GROUP == 0:
            stored, scales = _round_groups(weight)
        else:
            scales = _channel_scales(weight)
            stored = _round_channels(weight, scales)
        stored_node, scales_node = (insert_constant(layer.node, t, layer.weight.meta["name"]) for t in (stored, scales))
        return rewrite(layer.node, xnnpack_quantized_layer, x, stored_node, bias, *options, scales_node, grids)


def _respell_as_layer(node: fx.Node) -> None:
    windows: list[Any] = [[], [], [], 1]
    if is_call(node, aten.convolution.default):
        x, weight, bias, *windows, transposed, _, groups = args_of(node)
        windows.append(groups)
        if transposed:
            return
    elif is_call(node, aten.addmm.default):
        bias, x, weight = args_of(node)[:3]
    else:
        x, weight, bias = (*args_of(node), None)[:3]
    if constant_of(weight) is None or (bias is not None and constant_of(bias) is None):
        return
    if is_call(node, aten.mm.default, aten.addmm.default):
        weight = insert_constant(node, weight.meta["constant"].T, weight.meta["name"])
    last, bounds = node, (-math.inf, math.inf)
    if match := activation_after(node):
        name, alpha, beta = match[1]
        if name == "relu" or (name == "clamp" and alpha < beta):
            last, bounds = match[0], (0.0, math.inf) if name == "relu" else (alpha, beta)
    origin = origin_of(node)
    rewrite(last, xnnpack_layer, x, weight, bias, *windows, *bounds).meta["origin"] = origin


def _channel_scales(weight: Tensor) -> Tensor:
    return (weight.flatten(1).abs().amax(1) / 127).clamp(min=_LEAST_SCALE)


def _round_channels(weight: Tensor, scales: Tensor) -> Tensor:
    return (weight / scales.view(-1, *[1] * (weight.ndim - 1))).round().clamp(-127, 127).to(torch.int8)


def _round_groups(weight: Tensor) -> tuple[Tensor, Tensor]:
    groups = weight.unflatten(1, (-1, GROUP))
    scales = (groups.abs().amax(-1) / 7.5).clamp(min=_LEAST_SCALE).bfloat16()
    stored = ((groups / scales.float()[..., None]).round().clamp(-8, 7) + 8).to(torch.uint8).flatten(1)
    return stored[:, ::2] | stored[:, 1::2] << 4, scales


def _round_static(
    weight: Tensor, bias: Tensor | None, ranges: Ranges
) -> tuple[Tensor, Tensor, Tensor | None, list[float]]:
    before = _grid_over(float(ranges.low.min()), float(ranges.high.max()))
    scales = _channel_scales(weight)
    if bias is not None:
        scales = torch.maximum(scales, bias.detach().abs() / (before.scale * _LARGEST_BIAS))
    after = _grid_over(*ranges.result, least_scale=float(scales.max()) * before.scale / _MOST_RATIO)
    scales = scales.clamp(min=after.scale / before.scale * _LEAST_RATIO)
    offsets = None if bias is None else (bias.detach() / (scales * before.scale)).round().to(torch.int32)
    return _round_channels(weight, scales), scales, offsets, [*before, *after]


def _grid_over(low: float, high: float, least_scale: float = _LEAST_SCALE) -> Grid:
    low, high = min(low, 0), max(high, 0)
    scale = float(torch.tensor(max((high - low) / 255, least_scale, _LEAST_SCALE), dtype=torch.float32))
    return Grid(scale, float(round(-low / scale) - 128))
