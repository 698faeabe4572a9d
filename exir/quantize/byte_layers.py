"""Rounds a calibrated convolution's weight, for an input of bytes."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.operators import conv_layer
from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.ir.constants import shared
from rushlight.exir.ir.editing import insert_constant, rewrite_by_name
from rushlight.exir.ir.nodes import args_of, constant_of, is_call, name_of, named_args, tensor_of, tensor_type
from rushlight.exir.quantize.byte_operators import byte_conv2d, byte_depthwise_conv2d, calibrated_layer
from rushlight.exir.quantize.byte_weights import pack_words, rounded, with_wider_groups, word_order
from rushlight.exir.quantize.grids import Grid, grid_of, is_image
from rushlight.exir.quantize.quantizer import Layer
from rushlight.exir.quantize.ranges import Ranges

# No sum of so many products leaves int32.
_MOST_DEPTH = 2**16


class _Constant(NamedTuple):
    tensor: Tensor
    name: str = ""


def suits_bytes(node: fx.Node) -> bool:
    """Only a convolution of many pixels gains speed by fixed ranges. Pooled features also stray most from theirs."""
    if not is_call(node, conv_layer) or not is_image(node) or tensor_type(node).shape[2:] == (1, 1):
        return False
    # The zero points are made up for in the bias.
    layer = named_args(node)
    has_fixed_bias = layer["bias"] is None or constant_of(layer["bias"]) is not None
    return has_fixed_bias and is_image(layer["input"]) and tensor_of(layer["weight"])[0].numel() <= _MOST_DEPTH


def pack_bytes(node: fx.Node, layer: Layer) -> fx.Node:
    if layer.node not in layer.memo:
        layer.memo[layer.node] = _rounded_layer(layer)
    return rewrite_by_name(node, calibrated_layer, **as_arguments(node, layer.memo[layer.node]))


def _grid_of_input(layer: Layer, is_depthwise: bool) -> Grid:
    """A weight takes in the steps of its input, so the layers that share one need one grid."""
    assert layer.ranges is not None
    alike = [
        ranges
        for node, ranges in layer.shared_ranges.items()
        if suits_bytes(node) and len(ranges.low) == len(layer.ranges.low)
    ]
    own = grid_of(args_of(layer.node)[0], layer.seen) if len(alike) == 1 else None
    return own or Grid.over(functools.reduce(Ranges.merged, alike), is_depthwise)


def _rounded_layer(layer: Layer) -> dict[str, Any]:
    assert layer.ranges is not None
    kernel, arguments = Kernel.of(layer.node), named_args(layer.node)
    is_depthwise = kernel.name == "depthwise_conv2d"
    grid = _grid_of_input(layer, is_depthwise)
    weight, groups = (
        (kernel.weight, len(kernel.weight)) if is_depthwise else with_wider_groups(kernel.weight, kernel.groups)
    )
    order = word_order(kernel.sizes["kernel"], weight.shape[3], is_depthwise, groups, arguments["dilation"])

    # From here on it is [groups, features of each, taps, channels of each].
    weight = weight.reshape(groups, len(weight) // groups, -1, weight.shape[3]).float()
    unit = grid.steps.max()
    shares = (grid.steps / unit).float().view(groups, 1, 1, -1)
    whole, scales = rounded((weight * shares).flatten(0, 1), order)
    scales = scales.double() * unit

    def summed(weights: Tensor, inputs: Tensor) -> Tensor:
        return (weights.view(weight.shape).sum(2, dtype=torch.float64) @ inputs.view(groups, -1, 1)).flatten()

    # The bias makes up for the zero points, and for what rounding the weights adds on average.
    mean = layer.ranges.mean.double()
    bias = summed(weight, mean) - scales * summed(whole, mean / grid.steps + grid.zero_points)
    if arguments["bias"] is not None:
        bias += tensor_of(arguments["bias"])
    name = name_of(layer.weight)
    return {
        **kernel.sizes,
        **weight_arguments(whole.flatten(1), order, 1 if is_depthwise else groups, grid, name),
        "steps": _Constant(grid.steps.float()),
        "is_depthwise": is_depthwise,
        "scales": _Constant(scales.float(), name),
        "bias": _Constant(bias.float(), name_of(arguments["bias"] or layer.weight)),
    }


def weight_arguments(whole: Tensor, order: Tensor, matrices: int, grid: Grid, name: str = "") -> dict[str, Any]:
    """Those of a convolution of bytes, from its weights as [features, depth]."""
    return {
        "panels": _Constant(shared(pack_words(whole, order, matrices)), name),
        "zero_points": _Constant(grid.zero_points.to(torch.uint8), name),
        "weight_sums": _Constant(whole.sum(1).int(), name),
        "largest_norm": int(torch.linalg.vector_norm(whole, 1, 1).max()),
    }


def as_arguments(before: fx.Node, values: dict[str, Any]) -> dict[str, Any]:
    """With a node for each constant."""
    return {
        key: insert_constant(before, *item) if isinstance(item, _Constant) else item for key, item in values.items()
    }


def grid_of_layer(layer: fx.Node) -> Grid:
    """That of a `calibrated_layer`'s input."""
    arguments = named_args(layer)
    return Grid(tensor_of(arguments["steps"]).double(), tensor_of(arguments["zero_points"]).double())


def takes_bytes_for(node: fx.Node, layer: fx.Node) -> bool:
    """Whether it is the convolution of bytes that a `calibrated_layer` became. It has no source if it gives bytes."""
    if not is_call(layer, calibrated_layer) or not is_call(node, byte_conv2d, byte_depthwise_conv2d):
        return False
    return tensor_of(named_args(node)["weight_sums"]) is tensor_of(named_args(layer)["weight_sums"])
