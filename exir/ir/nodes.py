"""Reading and rewriting the fx graphs that passes work on.

Such a graph stands alone, with no module behind it. An operator's node has every argument of its schema, by position.
A `get_attr` node is a constant or a block of control flow. The rest is in `node.meta`:

    type       its Type
    origin     its Origin
    source     the node of the unoptimized graph that has the same value, if there is one
    constant   a constant's tensor, with `name` if the model has one for it
    block      the graph that a control-flow operator or a delegate runs
    state      the State of a placeholder that outlives a run
    dim_order  the order of a result's axes in memory, if it is not contiguous
    needs      for some arguments, by index, the order in which they must be dense
    effect     set on a call that is there because it may fail
    backend    the DelegateBackend that compiles a delegate's block
    objection  why a partitioner left the call outside
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.types import NumberType, TensorType, Type, type_of_value

aten = torch.ops.aten

TensorKey = tuple[object, ...]


def tensor_key(tensor: torch.Tensor) -> TensorKey:
    """Equal for tied weights. The first item stands for the storage."""
    storage = tensor.untyped_storage()._cdata
    return storage, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype


@dataclass(frozen=True, eq=False)
class State:
    """A buffer or a parameter that keeps its contents from run to run."""

    name: str
    initial: torch.Tensor

    @property
    def key(self) -> TensorKey:
        return tensor_key(self.initial)


def type_of(value: object) -> Type:
    """The type of an argument, be it a node or a literal."""
    if isinstance(value, fx.Node):
        type_: Type = value.meta.get("type")
        return type_
    return type_of_value(value)


def tensor_type(node: object) -> TensorType:
    type_ = type_of(node)
    assert isinstance(type_, TensorType), f"{node} is not a tensor"
    return type_


def is_tensor(value: object) -> bool:
    return isinstance(type_of(value), TensorType)


def origin_of(node: fx.Node) -> Origin:
    origin: Origin = node.meta.get("origin", Origin())
    return origin


def constant_of(value: object) -> torch.Tensor | None:
    return value.meta.get("constant") if isinstance(value, fx.Node) else None


def dim_order_of(node: fx.Node) -> tuple[int, ...]:
    return node.meta.get("dim_order") or tuple(range(tensor_type(node).rank))


def common_origin(nodes: list[fx.Node]) -> Origin:
    """As much of an origin as the nodes share."""
    origins = {origin_of(node) for node in nodes}
    if len(origins) == 1:
        return origins.pop()
    depths = map(set, zip(*(origin.module.split(".") for origin in origins), strict=False))
    module = ".".join(names.pop() for names in itertools.takewhile(lambda names: len(names) == 1, depths))
    return Origin(module, next((origin.module_type for origin in origins if origin.module == module), ""))


def args_of(node: fx.Node) -> tuple[Any, ...]:
    return node.args


def named_args(node: fx.Node) -> dict[str, Any]:
    assert isinstance(node.target, OpOverload)
    return {argument.name: value for argument, value in zip(node.target._schema.arguments, node.args, strict=True)}


def is_call(value: object, *targets: object) -> bool:
    return isinstance(value, fx.Node) and value.op == "call_function" and value.target in targets


def calls(graph: fx.Graph, *targets: object) -> Iterator[fx.Node]:
    """The graph's calls of `targets`, or all its calls, in order. The graph may be rewritten meanwhile."""
    for node in list(graph.nodes):
        if node.op == "call_function" and not node._erased and (not targets or node.target in targets):
            yield node


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def first_result_alone(node: fx.Node) -> fx.Node | None:
    """The node for the first of several results, if the others are unused."""
    user = only_user(node)
    return user if user is not None and user.target is operator.getitem and user.args[1] == 0 else None


def placeholders(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def results(graph: fx.Graph) -> list[Any]:
    return list(args_of(graph.output_node())[0])


def set_results(graph: fx.Graph, values: list[Any]) -> None:
    graph.output_node().args = (values,)


def blocks(graph: fx.Graph) -> list[fx.Graph]:
    """The graph, and then those nested in it."""
    nested = [node.meta["block"] for node in graph.nodes if "block" in node.meta]
    return [graph, *(block for child in nested for block in blocks(child))]


def own_blocks(graph: fx.Graph) -> list[fx.Graph]:
    """As `blocks`, but without those that a delegate runs."""
    references = [node for node in graph.nodes if "block" in node.meta]
    nested = [node.meta["block"] for node in references if not any("backend" in user.meta for user in node.users)]
    return [graph, *(block for child in nested for block in own_blocks(child))]


def operator_name(target: object) -> str:
    if isinstance(target, OpOverload):
        return str(target.name())
    return str(getattr(target, "__name__", target))


def is_random(node: fx.Node) -> bool:
    if any(
        is_random(inner) for item in node.all_input_nodes if "block" in item.meta for inner in item.meta["block"].nodes
    ):
        return True
    if node.target is aten.scaled_dot_product_attention.default:
        return bool(named_args(node)["dropout_p"])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def has_effect(node: fx.Node) -> bool:
    """Whether a call matters even if nothing uses its result."""
    return "effect" in node.meta or changes_argument(node) or (node.op == "call_function" and type_of(node) is None)


def changes_argument(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def all_arguments(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    filled = []
    for index, argument in enumerate(op._schema.arguments):
        value = args[index] if index < len(args) else kwargs.get(argument.name, argument.default_value)
        # A schema's int[2] also takes one number for both.
        length = argument.N  # type: ignore[attr-defined]
        filled.append([value] * length if length and isinstance(value, int) else value)
    return tuple(filled)


def insert(before: fx.Node, type_: Type, target: Callable[..., Any], *args: Any) -> fx.Node:
    """Add a call ahead of `before`, with its origin."""
    if isinstance(target, OpOverload):
        args = all_arguments(target, args, {})
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    node.meta.update(type=type_, origin=origin_of(before))
    return node


def insert_constant(before: fx.Node, tensor: torch.Tensor, name: str = "") -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.create_node("get_attr", "constant")
    node.meta.update(type=type_of_value(tensor), origin=origin_of(before), constant=tensor, name=name)
    return node


def insert_size(before: fx.Node, tensor: fx.Node, axis: int) -> fx.Node | int:
    type_ = tensor_type(tensor)
    size = type_.shape[axis]
    if isinstance(size, int):
        return size
    return insert(before, NumberType(int, size), aten.sym_size.int, tensor, axis % type_.rank)


def insert_view(before: fx.Node, tensor: fx.Node, sizes: list[Any]) -> fx.Node:
    """Reshape to `sizes`, each a number or a node."""
    shape = [size.meta["type"].value if isinstance(size, fx.Node) else size for size in sizes]
    return insert(before, tensor_type(tensor).reshaped(*shape), aten.view.default, tensor, sizes)


def insert_permute(before: fx.Node, tensor: fx.Node, order: list[int]) -> fx.Node:
    return insert(before, tensor_type(tensor).permuted(order), aten.permute.default, tensor, order)


def insert_copy(before: fx.Node, tensor: fx.Node, dim_order: tuple[int, ...] | None = None) -> fx.Node:
    copy = insert(before, tensor_type(tensor), aten.clone.default, tensor)
    copy.meta.update(dim_order=dim_order, source=tensor.meta.get("source"))
    if before.op == "output":
        copy.meta["origin"] = origin_of(tensor)
    return copy


def replace(node: fx.Node, new: fx.Node) -> None:
    """Let `new`, which has the same value, take the place of `node`."""
    new.meta["source"] = node.meta.get("source")
    node.replace_all_uses_with(new)
    erase(node)


def bypass(node: fx.Node, earlier: fx.Node) -> None:
    """Remove `node`, whose value an earlier node already has."""
    node.replace_all_uses_with(earlier)
    erase(node)


def rewrite(node: fx.Node, target: Callable[..., Any], *args: Any) -> fx.Node:
    """Compute the same value with another call."""
    new = insert(node, type_of(node), target, *args)
    replace(node, new)
    return new


def erase(node: fx.Node) -> None:
    """Remove an unused node, and all that was there for it alone, so that counts of users stay true."""
    pending = [node]
    while pending:
        unused = pending.pop()
        if unused._erased:
            continue
        inputs = unused.all_input_nodes
        unused.graph.erase_node(unused)
        pending += [item for item in inputs if not item.users and item.op != "placeholder" and not has_effect(item)]


def copy_graph(graph: fx.Graph) -> fx.Graph:
    """A copy to optimize, whose nodes name the originals as their `source`."""
    copy = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        copies[node] = copy.node_copy(node, copies.__getitem__)
        copies[node].meta["source"] = node
        if "block" in node.meta:
            copies[node].meta["block"] = copy_graph(node.meta["block"])
    return copy
