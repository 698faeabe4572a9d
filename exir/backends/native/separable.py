"""Joins a depthwise convolution with the 1×1 ones around it, where the images between them would leave the cache."""

from typing import Any, NamedTuple

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.activations import Activation
from rushlight.exir.backends.native.packing import Kernel
from rushlight.exir.ir.editing import rewrite
from rushlight.exir.ir.nodes import args_of, common_origin, is_call, named_args, only_user, tensor_type
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules

# An image of more floats than this does not stay in L2. runtime/backends/xnnpack/fusion.cpp has the same limits.
_MOST_CACHED = 128 * 1024
# A shorter line would not pay for fetching the 1×1 convolutions' weights once more.
_SHORTEST_LINE = 24

rules = Rules()


class Block(NamedTuple):
    expansion: fx.Node | None
    depthwise: fx.Node
    projection: fx.Node | None


@rules.on(call(operators.depthwise_conv2d))
def _separable(node: fx.Node) -> None:
    if block := block_around(node):
        _join(*block)


def block_around(node: fx.Node) -> Block | None:
    """The layers that are joined if this one is depthwise. They may be packed, or not yet."""
    if not _is_plain_depthwise(node):
        return None
    before, after = args_of(node)[0], only_user(node)
    expands = is_pointwise(before) and len(before.users) == 1 and named_args(before)["residual"] is None
    projects = is_pointwise(after) and after is not None and after.args.count(node) == 1 and after.args[0] is node
    if (expands and _is_large(before)) or (projects and _is_large(node)):
        return Block(before if expands else None, node, after if projects else None)
    return None


def _is_plain_depthwise(node: fx.Node) -> bool:
    is_unpacked = is_call(node, operators.conv_layer) and Kernel.of(node).name == "depthwise_conv2d"
    if not is_unpacked and not is_call(node, operators.depthwise_conv2d):
        return False
    return named_args(node)["dilation"] == [1, 1] and named_args(node)["residual"] is None


def is_pointwise(node: Any) -> bool:
    if not is_call(node, operators.conv_layer, operators.conv2d):
        return False
    layer = named_args(node)
    if is_call(node, operators.conv_layer):
        groups, kernel = layer["groups"], Kernel.of(node).sizes["kernel"]
    else:
        groups, kernel = tensor_type(layer["panels"]).shape[0], layer["kernel"]
    return bool(groups == 1 and kernel == layer["stride"] == [1, 1] and not any(layer["padding"]))


def _is_large(images: fx.Node) -> bool:
    _, channels, height, width = tensor_type(images).shape
    if not (isinstance(height, int) and isinstance(width, int)):
        return False
    return height > 1 and width >= _SHORTEST_LINE and bool(channels * height * width > _MOST_CACHED)


def _join(expansion: fx.Node | None, depthwise: fx.Node, projection: fx.Node | None) -> None:
    def picked(node: fx.Node, *names: str) -> list[Any]:
        return [named_args(node)[name] for name in (*names, "activation", "alpha", "beta")]

    layers = [layer for layer in (expansion, depthwise, projection) if layer is not None]
    first = picked(expansion, "panels", "bias") if expansion else [None, None, *Activation()]
    middle = picked(depthwise, "weight", "stride", "padding", "bias")
    features = tensor_type(layers[-1]).shape[1]
    unprojected = [None, features, None, None, *Activation()]
    last = picked(projection, "panels", "features", "bias", "residual") if projection else unprojected
    arguments = [layers[0].args[0], *first, *middle, *last]
    rewrite(layers[-1], operators.separable_conv2d, *arguments, origin=common_origin(layers))
