"""What a valid graph is. With RUSHLIGHT_CHECK_GRAPHS=1, as in all tests, that is checked after each stage."""

import os
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import Facts, changes_argument, tensor_type, type_of
from rushlight.exir.ir.types import TensorType, type_of_value


def check_graph(graph: fx.Graph, after: str, *, functional: bool = True) -> None:
    if os.environ.get("RUSHLIGHT_CHECK_GRAPHS") != "1":
        return
    graph.lint()
    for node in graph.nodes:
        if fault := _fault(node, functional):
            raise AssertionError(f"after the stage {after!r}, {node.format_node()} {fault}")


def _fault(node: fx.Node, functional: bool) -> str | None:
    facts = Facts(node)
    if node.op == "get_attr" and node.users and not facts.block:
        is_constant = facts.constant is not None and facts.type == type_of_value(facts.constant)
        return None if is_constant else f"is neither a block nor a constant of its type, {facts.type}"
    if facts.dim_order is not None and tuple(sorted(facts.dim_order)) != tensor_type(node).contiguous:
        return f"is a {facts.type} with the dim_order {facts.dim_order}"
    if not isinstance(node.target, OpOverload):
        return None
    if node.kwargs or len(node.args) != len(node.target._schema.arguments):
        return f"must have each argument of {node.target._schema}, by position"
    if functional and changes_argument(node):
        return "changes an argument, in a graph that is still functional"
    # PyTorch has inferred the types of the model's own calls, but a pass works out those of the calls that it adds.
    is_added = facts.source is None or facts.source.target is not node.target
    types = [type_of(item) for item in (node, *node.all_input_nodes)]
    if functional and is_added and all(isinstance(type_, TensorType) and type_.is_static for type_ in types):
        inferred = type_of_value(call_operator(node.target, fx.node.map_arg(node.args, _stand_in)))
        return None if inferred == facts.type else f"is said to be a {facts.type}, but gives a {inferred}"
    return None


def _stand_in(node: fx.Node) -> torch.Tensor:
    shape: Any = tensor_type(node).shape
    return torch.empty(shape, dtype=tensor_type(node).dtype, device="meta")
