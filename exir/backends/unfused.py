"""Says what a lowered graph runs outside its fused operators and its delegates, and why."""

import operator
from dataclasses import dataclass

import torch
from torch import fx

from rushlight.errors import ExportError
from rushlight.exir.backends.kernels import is_view
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.interpreter import delegate
from rushlight.exir.ir.nodes import Facts, aten, calls, changes_argument, operator_name, origin_of, own_blocks, type_of
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.types import tensors_in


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
    is_free = is_view(node, target) or not tensors_in(type_of(node))
    return node.target not in (delegate, operator.getitem, *target.layouts) and not (target.strided and is_free)


def _reason(node: fx.Node, target: Target) -> str:
    if objection := Facts(node).objection:
        return objection
    if "partition" in target.stages:
        return "the exporter added it after partitioning, to keep state, to copy or to compute sizes"
    if "fuse" not in target.stages:
        return f'the "{target.name}" backend fuses nothing'
    if node.target is aten.clone.default or changes_argument(node):
        return "it keeps state" if changes_argument(node) else "the next call, or the caller, needs another layout"
    is_float32 = tensors_in(type_of(node))[0].dtype is torch.float32
    return "no fusion takes it in" if is_float32 else "only float32 is fused"
