"""Hands parts of a graph to a delegate: the interface that a new accelerator implements, and the pass behind it."""

import abc
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import fx

from rushlight.exir.ir.interpreter import delegate, has_blocks
from rushlight.exir.ir.nodes import calls, constant_of, erase, insert, origin_of, type_of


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
    def compile(self, graph: fx.Graph) -> Compiled:
        """The graph's placeholders and results are the delegate's inputs and outputs. It holds its constants."""


class Partitioner(abc.ABC):
    """Chooses the nodes that `backend` gets."""

    backend: DelegateBackend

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
            node.meta["objection"] = "it is control flow" if has_blocks(node) else partitioner.objection(node)
            takes = node.meta["objection"] is None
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
        placeholder.meta.update(type=type_of(operand), origin=origin_of(operand))
    for node in [*(item for item in outside if item not in copies), *nodes]:
        copies[node] = block.node_copy(node, copies.__getitem__)
    block.output([copies[node] for node in outputs])

    first = nodes[0]
    with first.graph.inserting_before(first):
        reference = first.graph.create_node("get_attr", "partition")
    reference.meta.update(type=None, block=block)
    call = insert(first, tuple(map(type_of, outputs)), delegate, reference, operands)
    call.meta["compiled"] = backend.id, backend.compile(block)
    for index, node in enumerate(outputs):
        item = insert(first, type_of(node), operator.getitem, call, index)
        item.meta.update(source=node.meta.get("source"), origin=origin_of(node))
        node.replace_all_uses_with(item, delete_user_cb=lambda user: user not in inside)
    for node in reversed(nodes):
        erase(node)
