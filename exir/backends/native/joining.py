"""Makes one layer of those that read the same input, as attention's projections and Inception's branches do."""

from collections import Counter, defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._ops import OpOverload

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.panels import PANEL
from rushlight.exir.ir.editing import all_arguments, insert, insert_constant, rewrite
from rushlight.exir.ir.nodes import (
    aten,
    calls,
    common_origin,
    constant_of,
    is_call,
    name_of,
    named_args,
    tensor_of,
    tensor_type,
)

# Those of a layer's arguments that have a part for each feature.
_OF_FEATURES = ("panels", "scales", "bias")
# Timed on a Zen 5. A larger image keeps the threads busy anyway, and Winograd's joined weights would leave L2.
_MOST_PIXELS = 2048


def join_siblings(graph: fx.Graph, op: OpOverload) -> None:
    """`op` is that of a packed layer. Threads then meet once, and the input is read, rounded or transformed once."""
    uses = Counter(name for node in calls(graph) for name in set(map(name_of, node.all_input_nodes)))
    siblings = defaultdict(list)
    for layer in calls(graph, op):
        # A weight with another use would be stored twice.
        if _can_join(layer) and uses[name_of(named_args(layer)["panels"])] == 1:
            siblings[_kind(layer)].append(layer)
    for layers in siblings.values():
        if len(layers) > 1:
            _join(layers, op)


def _can_join(layer: fx.Node) -> bool:
    arguments = named_args(layer)
    is_fixed = all(constant_of(arguments[name]) is not None for name in _OF_FEATURES if arguments.get(name))
    if not is_fixed or arguments["residual"] is not None:
        return False
    if layer.target is operators.conv2d:
        return _gains_as_convolution(layer) and all(_takes_slice(user, layer) for user in layer.users)
    return arguments["activation"] == "none" and arguments["features"] % PANEL == 0 and _makes_heads(layer)


def _gains_as_convolution(layer: fx.Node) -> bool:
    """Others might leave the direct kernel for a slower one, by having more features."""
    arguments = named_args(layer)
    if tensor_type(arguments["panels"]).shape[0] != 1:
        return False
    pixels = tensor_type(layer).numel // arguments["features"]
    is_winograd = arguments["kernel"] == [3, 3] and arguments["stride"] == [1, 1]
    is_small = isinstance(pixels, int) and pixels <= _MOST_PIXELS
    return arguments["kernel"] == [1, 1] or (is_winograd and is_small and tensor_type(layer.args[0]).shape[1] >= PANEL)


def _takes_slice(user: fx.Node, images: fx.Node) -> bool:
    layout = operators.LAYOUTS.get(user.target)
    return layout is not None and "input" in layout.gaps and images not in user.args[1:]


def _kind(layer: fx.Node) -> tuple[object, ...]:
    """What layers must share."""
    arguments = named_args(layer)
    has_scales = arguments["bias"] is not None and tensor_type(arguments["bias"]).rank == 2
    others = (value for name, value in arguments.items() if name not in (*_OF_FEATURES, "features"))
    return tensor_type(arguments["panels"]).dtype, has_scales, *others


def _makes_heads(layer: fx.Node) -> bool:
    """What takes heads takes any strides. Other users of a slice might need it copied."""
    shape = tensor_type(layer).shape
    return all(is_call(user, aten.view.default) and tensor_type(user).shape[:-2] == shape[:-1] for user in layer.users)


def _join(layers: list[fx.Node], op: OpOverload) -> None:
    """Each keeps its whole panels, so that every slice starts a cache line."""
    first, each = layers[0], [named_args(layer) for layer in layers]
    arguments = each[0] | {"features": sum(map(_padded_features, each))}
    for name in _OF_FEATURES:
        if any(item.get(name) for item in each):
            parts = [_padded_bias(item) if name == "bias" else tensor_of(item[name]) for item in each]
            whole = torch.cat(parts, -1 if name == "bias" else 1)
            arguments[name] = insert_constant(first, whole, name_of(each[0]["panels"]))
    shape = list(tensor_type(first).shape)
    axis = 1 if op is operators.conv2d else len(shape) - 1
    shape[axis] = arguments["features"]
    type_, start = tensor_type(first).reshaped(*shape), 0
    joined = insert(first, type_, op, *all_arguments(op, (), arguments), origin=common_origin(layers))
    for layer, item in zip(layers, each, strict=True):
        rewrite(layer, aten.slice.Tensor, joined, axis, start, start + item["features"], 1)
        start += _padded_features(item)


def _padded_features(layer: dict[str, Any]) -> int:
    return int(layer["features"] + -layer["features"] % PANEL)


def _padded_bias(layer: dict[str, Any]) -> Tensor:
    bias = tensor_of(layer["bias"]) if layer["bias"] else torch.zeros(layer["features"])
    return F.pad(bias, [0, -layer["features"] % PANEL])
