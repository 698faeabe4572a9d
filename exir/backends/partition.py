"""Hands parts of a graph to a delegate: the interface that a new accelerator implements, and the pass behind it."""

import abc
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.unfused import LeftOutside, explain
from rushlight.exir.ir.editing import erase, insert
from rushlight.exir.ir.interpreter import delegate, has_blocks
from rushlight.exir.ir.nodes import Facts, calls, common_origin, constant_of, origin_of, type_of
from rushlight.exir.ir.types import Size

__all__ = ["Compiled", "DelegateBackend", "LeftOutside", "Partitioner", "explain"]


@dataclass(frozen=True)
class Compiled:
    """What the file stores of one partition."""

    payload: bytes
    named_data: Mapping[str, bytes | memoryview] = field(default_factory=dict)
    compile_specs: Mapping[str, bytes] = field(default_factory=dict)
    # For reports: the constant that each key of `named_data` was made from.
    sources: Mapping[str, fx.Node] = field(default_factory=dict)


class DelegateBackend(abc.ABC):
    """Turns a partition into the payload that the runtime's backend of the same `id` reads."""

    id: str

    @abc.abstractmethod
    def compile(self, graph: fx.Graph, upper_bound: Callable[[Size], int]) -> Compiled:
        """The graph's placeholders and results are the delegate's inputs and outputs. It holds its constants.

        `upper_bound` gives the most that a size in a node's type can be.
        """


class Partitioner(abc.ABC):
    """Chooses the nodes that `backend` gets."""

    backend: DelegateBackend
    # Composite operators that stay whole if the function, called with their arguments, says so.
    preserved: Mapping[OpOverload, Callable[..., bool]] = MappingProxyType({})

    def prepare(self, graph: fx.Graph) -> None:  # noqa: B027 (most partitioners have nothing to do)
        """Rewrite the graph before its nodes are chosen."""

    @abc.abstractmethod
    def objection(self, node: fx.Node) -> str | None:
        """Why the backend can't take this call, or None if it can."""


def partition(graph: fx.Graph, partitioner: Partitioner) -> None:
    """Replace the accepted nodes with as few delegate calls as can be had without a cycle.

    A node's level is the most times that a path to it leaves the accepted nodes. No path between two accepted nodes
    of one level leaves them, so each level is a partition, and any two levels together would form a cycle.
    """
    accepted: set[fx.Node] = set()
    levels: dict[fx.Node, int] = defaultdict(int)
    for node in calls(graph):
        if node.target is operator.getitem:
            takes = node.args[0] in accepted
        else:
            Facts(node).objection = "it is control flow" if has_blocks(node) else partitioner.objection(node)
            takes = Facts(node).objection is None
        levels[node] = max((levels[i] + (i in accepted and not takes) for i in node.all_input_nodes), default=0)
        if takes:
            accepted.add(node)
    partitions = defaultdict(list)
    output = graph.output_node()
    for node in sorted(calls(graph), key=lambda node: (levels[node], node in accepted)):
        output.prepend(node)
        if node in accepted:
            partitions[levels[node]].append(node)
    for nodes in partitions.values():
        _outline(nodes, partitioner.backend)


def _outline(nodes: list[fx.Node], backend: DelegateBackend) -> None:
    inside = set(nodes)
    outside = dict.fromkeys(item for node in nodes for item in node.all_input_nodes if item not in inside)
    operands = [item for item in outside if constant_of(item) is None]
    outputs = [node for node in nodes if any(user not in inside for user in node.users)]
    block = fx.Graph()
    copies = {operand: block.placeholder(operand.name) for operand in operands}
    for operand, placeholder in copies.items():
        Facts(placeholder).type, Facts(placeholder).origin = type_of(operand), origin_of(operand)
    for node in [*(item for item in outside if item not in copies), *nodes]:
        copies[node] = block.node_copy(node, copies.__getitem__)
    block.output([copies[node] for node in outputs])

    first = nodes[0]
    with first.graph.inserting_before(first):
        reference = first.graph.create_node("get_attr", "partition")
    Facts(reference).block = block
    call = insert(first, tuple(map(type_of, outputs)), delegate, reference, operands, origin=common_origin(nodes))
    Facts(call).backend = backend
    for index, node in enumerate(outputs):
        item = insert(first, type_of(node), operator.getitem, call, index, origin=origin_of(node))
        Facts(item).source = Facts(node).source
        node.replace_all_uses_with(item, delete_user_cb=lambda user: user not in inside)
    for node in reversed(nodes):
        erase(node)
