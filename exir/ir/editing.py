"""Adding nodes to a graph, and replacing them."""

from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.constants import shared
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.nodes import Facts, aten, blocks, has_effect, named_args, origin_of, tensor_type, type_of
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.types import NumberType, Type, type_of_value


def all_arguments(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    filled = []
    for index, argument in enumerate(op._schema.arguments):
        value = args[index] if index < len(args) else kwargs.get(argument.name, argument.default_value)
        # A schema's int[2] also takes one number for both.
        length = argument.N  # type: ignore[attr-defined]
        filled.append([value] * length if length and isinstance(value, int) else value)
    return tuple(filled)


def insert(before: fx.Node, type_: Type, target: Any, *args: Any, origin: Origin | None = None) -> fx.Node:
    """Add a call ahead of `before`, by default with its origin."""
    if isinstance(target, OpOverload):
        args = all_arguments(target, args, {})
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    Facts(node).type, Facts(node).origin = type_, origin or origin_of(before)
    return node


def insert_constant(before: fx.Node, tensor: torch.Tensor, name: str = "") -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.create_node("get_attr", "constant")
    facts, tensor = Facts(node), shared(tensor)
    facts.type, facts.origin, facts.constant, facts.name = type_of_value(tensor), origin_of(before), tensor, name
    trim_heap()
    return node


def insert_size(before: fx.Node, tensor: fx.Node, axis: int) -> fx.Node | int:
    type_ = tensor_type(tensor)
    size = type_.shape[axis]
    if isinstance(size, int):
        return size
    return insert(before, NumberType(int, size), aten.sym_size.int, tensor, axis % type_.rank)


def insert_permute(before: fx.Node, tensor: fx.Node, order: list[int]) -> fx.Node:
    if order == sorted(order):
        return tensor
    return insert(before, tensor_type(tensor).permuted(order), aten.permute.default, tensor, order)


def insert_copy(before: fx.Node, tensor: fx.Node) -> fx.Node:
    origin = origin_of(tensor if before.op == "output" else before)
    copy = insert(before, type_of(tensor), aten.clone.default, tensor, origin=origin)
    Facts(copy).dim_order, Facts(copy).source = tensor_type(tensor).contiguous, Facts(tensor).source
    return copy


def replace(node: fx.Node, new: fx.Node) -> None:
    """Let `new`, which has the same value, take the place of `node`."""
    Facts(new).source = Facts(node).source
    bypass(node, new)


def bypass(node: fx.Node, earlier: fx.Node) -> None:
    """Remove `node`, whose value an earlier node already has."""
    node.replace_all_uses_with(earlier)
    erase(node)


def rewrite(node: fx.Node, target: Any, *args: Any, origin: Origin | None = None) -> fx.Node:
    """Compute the same value with another call."""
    new = insert(node, type_of(node), target, *args, origin=origin)
    replace(node, new)
    return new


def rewrite_by_name(node: fx.Node, op: OpOverload, **changes: Any) -> fx.Node:
    """As `rewrite`, with those of the node's own arguments and of `changes` that `op` takes."""
    return rewrite(node, op, *all_arguments(op, (), named_args(node) | changes))


def erase(node: fx.Node) -> None:
    """Remove an unused node, and all that was there for it alone, so that counts of users stay true."""
    pending = [node]
    while pending:
        unused = pending.pop()
        if unused._erased:
            continue
        inputs = unused.all_input_nodes
        unused.graph.erase_node(unused)
        Facts(unused).constant = None  # The graph keeps the node, for its name.
        pending += [item for item in inputs if not item.users and item.op != "placeholder" and not has_effect(item)]


def remove_dead_code(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if node.op in ("call_function", "get_attr") and not node.users and not has_effect(node):
            graph.erase_node(node)
            Facts(node).constant = None  # The graph keeps the node, for its name.


def drop_constants(graph: fx.Graph) -> None:
    """Of a graph that will not run again. It is a cycle, so it would hold them until Python next collects those."""
    for block in blocks(graph):
        for node in block.nodes:
            Facts(node).constant = None


def copy_graph(graph: fx.Graph, keep_sources: bool = False) -> fx.Graph:
    """A copy to optimize, whose nodes name the originals, or the sources of those, as their `source`."""
    copy = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        copies[node] = copy.node_copy(node, copies.__getitem__)
        Facts(copies[node]).source = Facts(node).source if keep_sources else node
        if block := Facts(node).block:
            Facts(copies[node]).block = copy_graph(block, keep_sources)
    return copy
