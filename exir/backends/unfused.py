"""Says what a lowered graph runs outside its fused operators and its delegates, and why."""

import operator
from dataclasses import dataclass

from torch import fx

from rushlight.errors import ExportError
from rushlight.exir.backends.kernels import is_view
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.interpreter import delegate
from rushlight.exir.ir.nodes import (
    Facts,
    aten,
    calls,
    changes_argument,
    is_pointwise,
    operator_name,
    origin_of,
    own_blocks,
    type_of,
)
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.types import tensors_in
from rushlight.exir.passes.concatenations import is_assembled


@dataclass(frozen=True)
class LeftOutside:
    """A call that no fused operator and no delegate took."""

    operator: str
    source: Origin
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} in {self.source}: {self.reason}"


def explain(graph: Graph) -> list[LeftOutside]:
    """Why each call of a lowered graph is in no fused operator and no delegate, in the order that they run.

    For the native backend, what costs nothing is not listed: views, and arithmetic on sizes.
    """
    target = getattr(graph, "_target", None)
    if target is None:
        raise ExportError("explain takes what `lower` returns")
    nodes = [node for block in own_blocks(graph._blocks()[0]) for node in calls(block) if _is_left(node, target)]
    return [LeftOutside(operator_name(node.target), origin_of(node), _reason(node, target)) for node in nodes]


def _is_left(node: fx.Node, target: Target) -> bool:
    is_free = is_view(node, target) or is_assembled(node) or not tensors_in(type_of(node))
    return node.target not in (delegate, operator.getitem, *target.layouts) and not (target.strided and is_free)


def _reason(node: fx.Node, target: Target) -> str:
    if objection := Facts(node).objection:
        return objection
    if "partition" in target.stages:
        return "the exporter added it after partitioning, to keep state, to copy or to compute sizes"
    if "fuse" not in target.stages:
        return f'the "{target.name}" backend fuses nothing'
    if changes_argument(node):
        return "it writes to state, or to an input"
    if node.target is aten.clone.default and Facts(node).home:
        return "it is a part of a concatenation that could not be computed in its place"
    if node.target is aten.clone.default:
        return "the next call needs another layout, or an output or old state needs memory of its own"
    if not any(map(is_float32, [node, *node.all_input_nodes])):
        return "only float32 is fused, and 16-bit arithmetic that is connected to a layer"
    if is_pointwise(node):
        return "it is in no chain of element-wise calls, and follows no layer in float32"
    return "no fusion matches it"
