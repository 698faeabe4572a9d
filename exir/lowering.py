"""The second stage: from a captured graph to the calls that a backend's runtime will make."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from rushlight.errors import ExportError
from rushlight.exir.backends.target import Stages, Target
from rushlight.exir.ir.constants import sharing_constants
from rushlight.exir.ir.editing import copy_graph, drop_constants
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.invariants import check_graph
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import TensorKey, blocks, own_blocks
from rushlight.exir.passes.concatenations import join_parts
from rushlight.exir.passes.decompose import can_dissolve, decompose
from rushlight.exir.passes.fold import fold_constants
from rushlight.exir.passes.layout import choose_layouts
from rushlight.exir.passes.lift import changing_weights, lift
from rushlight.exir.passes.numbers import lower_numbers
from rushlight.exir.passes.simplify import simplify
from rushlight.exir.passes.state import write_back
from rushlight.exir.passes.support import refusal, unsupported_calls
from rushlight.exir.quantize.report import Report
from rushlight.exir.sizes.bounds import bound_by_inputs
from rushlight.exir.sizes.coverage import check_coverage
from rushlight.exir.sizes.edges import settle_edges
from rushlight.exir.sizes.probe import Probe
from rushlight.exir.sizes.rules import SizeRules, read_rules, require_kept_axes


@dataclass(frozen=True, eq=False, repr=False)
class Lowered(Graph):
    """One method, ready for `emit`."""

    _target: Target
    _method: Method
    _reference: Method  # The same before any optimization, and still functional.
    _rules: SizeRules
    _quantization: Report | None = None  # If there is one, the reference is the quantized graph.

    def _blocks(self) -> list[fx.Graph]:
        return blocks(self._method.graph)


@sharing_constants()
def lower_methods(graphs: Mapping[str, Graph], target: Target) -> dict[str, Lowered]:
    """Lower the methods of one file together, since a buffer that one of them changes is no constant to the others."""
    for graph in graphs.values():
        if not isinstance(graph, Graph) or isinstance(graph, Lowered):
            raise ExportError(f"expected a Graph from `trace`, got {type(graph).__name__}")
    programs = {name: decompose(graph, target) for name, graph in graphs.items()}
    changing = changing_weights(programs.values(), [key for graph in graphs.values() for key in graph._carried])
    return {name: _lower(graph, programs[name], target, changing) for name, graph in graphs.items()}


def drop_packed_weights(methods: Mapping[str, Lowered]) -> None:
    """They can then be quantized or verified, but not emitted."""
    for lowered in methods.values():
        drop_constants(lowered._method.graph)


def _lower(graph: Graph, program: ExportedProgram, target: Target, changing: Collection[TensorKey]) -> Lowered:
    reference = lift(program, changing)
    method = optimized(reference, target)
    first_refused = refused = unsupported_calls(method.graph, target)
    dissolved: set[object] = set()
    while refused:
        more = {node.target for node in refused} - dissolved
        if not more or not all(can_dissolve(op, target) for op in more):
            raise refusal(first_refused, target)
        dissolved |= more
        drop_constants(method.graph)
        try:
            program = decompose(graph, target, also=dissolved)
        except ExportError:
            raise refusal(first_refused, target) from None
        reference = lift(program, changing)
        method = optimized(reference, target)
        refused = unsupported_calls(method.graph, target)

    rules = read_rules(program, graph._signature)
    require_kept_axes(rules, reference.graph)
    probe = Probe(graph, reference)
    settle_edges(rules, graph._signature, probe)
    check_coverage(rules, graph._signature, probe)
    bound_by_inputs(rules, reference.graph)
    captured: dict[str, Any] = {field.name: getattr(graph, field.name) for field in dataclasses.fields(graph)}
    return Lowered(**captured, _target=target, _method=method, _reference=reference, _rules=rules)


def optimized(reference: Method, target: Target) -> Method:
    method = run_stages(reference, target.stages)
    for block in own_blocks(method.graph) if target.strided else ():
        join_parts(block)
    write_back(method, target)
    for block in own_blocks(method.graph):
        lower_numbers(block, target=target)
        choose_layouts(block, target)
        check_graph(block, "choose layouts", functional=False)
        for name, stage in target.after_layouts.items():
            stage(block)
            check_graph(block, name, functional=False)
    return method


def run_stages(reference: Method, stages: Stages) -> Method:
    """On a copy, which is tidied before and after."""
    method = dataclasses.replace(reference, graph=copy_graph(reference.graph))
    tidy: Stages = {"simplify": simplify, "fold constants": fold_constants}
    for block in blocks(method.graph):
        for name, stage in [*tidy.items(), *stages.items(), *tidy.items()]:
            stage(block)
            check_graph(block, name)
    return method
