"""Makes one layer of those that read the same input, as the three projections of attention do."""

from collections import Counter, defaultdict

import torch
from torch import fx
from torch._ops import OpOverload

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

# Along which the features run, in each argument that has them.
_AXES = {"panels": 1, "scales": 1, "bias": -1}


def join_projections(graph: fx.Graph, linear: OpOverload) -> None:
    """`linear` is the operator of a packed layer. Threads then meet once, and integers round the input once."""
    uses = Counter(name for node in calls(graph) for name in set(map(name_of, node.all_input_nodes)))
    siblings = defaultdict(list)
    for layer in calls(graph, linear):
        # A weight with another use would be stored twice.
        if _can_join(layer) and uses[name_of(named_args(layer)["panels"])] == 1:
            siblings[_kind(layer)].append(layer)
    for layers in siblings.values():
        if len(layers) > 1:
            _join(layers, linear)


def _can_join(layer: fx.Node) -> bool:
    arguments = named_args(layer)
    is_plain = arguments["residual"] is None and arguments["activation"] == "none"
    has_fixed_bias = arguments["bias"] is None or constant_of(arguments["bias"]) is not None
    return is_plain and has_fixed_bias and arguments["features"] % PANEL == 0 and _makes_heads(layer)


def _kind(layer: fx.Node) -> tuple[object, ...]:
    """What layers must share."""
    arguments = named_args(layer)
    has_scales = arguments["bias"] is not None and tensor_type(arguments["bias"]).rank == 2
    others = (value for name, value in arguments.items() if name not in (*_AXES, "features"))
    return tensor_type(arguments["panels"]).dtype, has_scales, *others


def _makes_heads(layer: fx.Node) -> bool:
    """What takes heads takes any strides. Other users of a slice might need it copied."""
    shape = tensor_type(layer).shape
    return all(is_call(user, aten.view.default) and tensor_type(user).shape[:-2] == shape[:-1] for user in layer.users)


def _join(layers: list[fx.Node], linear: OpOverload) -> None:
    first, each = layers[0], [named_args(layer) for layer in layers]
    arguments = each[0] | {"features": sum(item["features"] for item in each)}
    for name, axis in _AXES.items():
        if any(item.get(name) for item in each):
            parts = [tensor_of(item[name]) if item[name] else torch.zeros(item["features"]) for item in each]
            arguments[name] = insert_constant(first, torch.cat(parts, axis), name_of(each[0]["panels"]))
    type_ = tensor_type(first)
    type_ = type_.reshaped(*type_.shape[:-1], arguments["features"])
    whole, start = insert(first, type_, linear, *all_arguments(linear, (), arguments), origin=common_origin(layers)), 0
    for layer, item in zip(layers, each, strict=True):
        rewrite(layer, aten.slice.Tensor, whole, type_.rank - 1, start, start + item["features"], 1)
        start += item["features"]
