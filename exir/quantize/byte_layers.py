"""Rounds a calibrated convolution's weight, for an input of bytes."""

import functools
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.operators import conv_layer
from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.ir.editing import insert_constant, rewrite_by_name
from rushlight.exir.ir.nodes import args_of, constant_of, is_call, name_of, named_args, tensor_of, tensor_type
from rushlight.exir.quantize.byte_operators import calibrated_layer
from rushlight.exir.quantize.byte_weights import pack_words, rounded, with_wider_groups, word_order
from rushlight.exir.quantize.grids import Grid, grid_of, is_image
from rushlight.exir.quantize.quantizer import Layer
from rushlight.exir.quantize.ranges import Ranges

# No sum of so many products leaves int32.
_MOST_DEPTH = 2**16


def suits_bytes(node: fx.Node) -> bool:
    """Only a convolution of many pixels gains speed by fixed ranges. Pooled features also stray most from theirs."""
    if not is_call(node, conv_layer) or not is_image(node) or tensor_type(node).shape[2:] == (1, 1):
        return False
    # The zero points are made up for in the bias.
    layer = named_args(node)
    has_fixed_bias = layer["bias"] is None or constant_of(layer["bias"]) is not None
    return has_fixed_bias and is_image(layer["input"]) and tensor_of(layer["weight"])[0].numel() <= _MOST_DEPTH


def note_ranges(layer: Layer) -> None:
    """Before any is packed: a weight takes in the steps of its input, so the layers that share one need one grid."""
    layer.memo.setdefault("ranges", {})[layer.node] = layer.ranges


def _grid_of_input(layer: Layer, is_depthwise: bool) -> Grid:
    assert layer.ranges is not None
    alike = [ranges for ranges in layer.memo["ranges"].values() if len(ranges.low) == len(layer.ranges.low)]
    own = grid_of(args_of(layer.node)[0], layer.seen) if len(alike) == 1 else None
    return own or Grid.over(functools.reduce(Ranges.merged, alike), is_depthwise)


def pack_bytes(node: fx.Node, layer: Layer) -> fx.Node:
    assert layer.ranges is not None
    kernel, arguments = Kernel.of(node), named_args(node)
    is_depthwise = kernel.name == "depthwise_conv2d"
    grid = _grid_of_input(layer, is_depthwise)
    weight, groups = (
        (kernel.weight, len(kernel.weight)) if is_depthwise else with_wider_groups(kernel.weight, kernel.groups)
    )
    order = word_order(
        kernel.sizes["kernel"], weight.shape[3], is_depthwise, groups == 1 and arguments["dilation"][1] == 1
    )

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
    return rewrite_by_name(
        node,
        calibrated_layer,
        **kernel.sizes,
        **weight_arguments(node, whole.flatten(1), order, 1 if is_depthwise else groups, grid, name),
        steps=insert_constant(node, grid.steps.float()),
        is_depthwise=is_depthwise,
        scales=insert_constant(node, scales.float(), name),
        bias=insert_constant(node, bias.float(), name_of(arguments["bias"] or layer.weight)),
    )


def weight_arguments(
    node: fx.Node, whole: Tensor, order: Tensor, matrices: int, grid: Grid, name: str = ""
) -> dict[str, Any]:
    """Those of a convolution of bytes, from its weights as [features, depth]."""
    return {
        "panels": insert_constant(node, pack_words(whole, order, matrices), name),
        "zero_points": insert_constant(node, grid.zero_points.to(torch.uint8), name),
        "weight_sums": insert_constant(node, whole.sum(1).int(), name),
        "largest_norm": int(torch.linalg.vector_norm(whole, 1, 1).max()),
    }
