"""Makes one layer of those that round the same input, as the three projections of attention do."""

from collections import Counter, defaultdict

import torch
from torch import Tensor, fx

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
from rushlight.exir.quantize.operators import quantized_linear

_ALIKE = ("input", "bits", "group", "arithmetic")


def join_projections(graph: fx.Graph) -> None:
    """The input is then rounded once, and threads wait for each other once."""
    uses = Counter(name_of(node) for node in graph.nodes if constant_of(node) is not None and _is_panels(node))
    siblings = defaultdict(list)
    for layer in calls(graph, quantized_linear):
        arguments = named_args(layer)
        # A weight with another use would be stored twice.
        if _can_join(layer) and uses[name_of(arguments["panels"])] == 1:
            siblings[tuple(arguments[name] for name in _ALIKE)].append(layer)
    for layers in siblings.values():
        if len(layers) > 1:
            _join(layers)


def _is_panels(constant: fx.Node) -> bool:
    return not tensor_of(constant).is_floating_point()


def _can_join(layer: fx.Node) -> bool:
    arguments = named_args(layer)
    is_plain = arguments["residual"] is None and arguments["activation"] == "none"
    has_fixed_bias = arguments["bias"] is None or constant_of(arguments["bias"]) is not None
    rounds = arguments["arithmetic"] in ("bounded", "adaptive")
    return is_plain and has_fixed_bias and rounds and arguments["features"] % PANEL == 0 and _makes_heads(layer)


def _makes_heads(layer: fx.Node) -> bool:
    """What takes heads takes any strides. Other users of a slice might need it copied."""
    shape = tensor_type(layer).shape
    return all(is_call(user, aten.view.default) and tensor_type(user).shape[:-2] == shape[:-1] for user in layer.users)


def _join(layers: list[fx.Node]) -> None:
    first, each = layers[0], [named_args(layer) for layer in layers]

    def joined(parts: list[Tensor], axis: int) -> fx.Node:
        return insert_constant(first, torch.cat(parts, axis), name_of(each[0]["panels"]))

    arguments = each[0] | {name: joined([tensor_of(item[name]) for item in each], 1) for name in ("panels", "scales")}
    arguments["features"] = sum(item["features"] for item in each)
    if any(item["bias"] for item in each):
        biases = [tensor_of(item["bias"]) if item["bias"] else torch.zeros(item["features"]) for item in each]
        arguments["bias"] = joined(biases, 0)
    type_ = tensor_type(first)
    type_ = type_.reshaped(*type_.shape[:-1], arguments["features"])
    values = all_arguments(quantized_linear, (), arguments)
    whole, start = insert(first, type_, quantized_linear, *values, origin=common_origin(layers)), 0
    for layer, item in zip(layers, each, strict=True):
        rewrite(layer, aten.slice.Tensor, whole, type_.rank - 1, start, start + item["features"], 1)
        start += item["features"]
