"""Lowers one trace of a model: the programs along its paths, at some of its sizes."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field

import sympy
from torch.export import ExportedProgram

from rushlight.errors import ExportError
from rushlight.exir.backends.target import Target
from rushlight.exir.ir.editing import drop_constants
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import Facts, TensorKey
from rushlight.exir.ir.paths import Trace, map_programs, programs
from rushlight.exir.passes.decompose import can_dissolve, decompose
from rushlight.exir.passes.lift import lift
from rushlight.exir.passes.merge import merge
from rushlight.exir.passes.pipeline import optimized
from rushlight.exir.passes.support import refusal, unsupported_calls
from rushlight.exir.sizes.bounds import bound_sizes
from rushlight.exir.sizes.combining import Traced, input_types, rename_sizes, where_all
from rushlight.exir.sizes.edges import settle_edges
from rushlight.exir.sizes.probe import Probe
from rushlight.exir.sizes.rules import SizeRules, read_rules, require_kept_axes


@dataclass(eq=False)
class Decomposed:
    graph: Graph
    trace: Trace
    target: Target
    programs: dict[ExportedProgram, ExportedProgram] = field(init=False)  # By the traced one.
    dissolved: set[object] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.dissolve(())

    def dissolve(self, operators: Collection[object]) -> None:
        self.dissolved.update(operators)
        self.programs = {
            program: decompose(program, self.graph, self.target, self.dissolved)
            for program in programs(self.trace.tree)
        }


@dataclass(frozen=True)
class LoweredTrace:
    trace: Trace
    reference: Method
    method: Method
    rules: SizeRules


def lower_trace(decomposed: Decomposed, changing: Collection[TensorKey]) -> LoweredTrace:
    graph, trace, target = decomposed.graph, decomposed.trace, decomposed.target
    first_refused = None
    while True:
        parts, rules = _lift(decomposed, changing)
        tree = map_programs(parts.__getitem__, trace.tree)
        reference = merge(tree, input_types(rules, trace.examples), rules.ranges)
        method = optimized(reference, target)
        if not (refused := unsupported_calls(method.graph, target)):
            break
        first_refused = first_refused or refused
        more = {node.target for node in refused} - decomposed.dissolved
        if not more or not all(can_dissolve(op, target) for op in more):
            raise refusal(first_refused, target)
        drop_constants(method.graph)
        try:
            decomposed.dissolve(more)
        except ExportError:
            raise refusal(first_refused, target) from None

    settle_edges(rules, dataclasses.replace(graph._signature, examples=trace.examples), Probe(graph, reference))
    # No comparison comes by a way that fails, so its conditions get no exception at the edges.
    whole = Traced(rules, trace.examples)
    for guard, axes in trace.guards:
        condition = guard.xreplace({symbol: sympy.sympify(whole.size(axis)) for symbol, axis in axes.items()})
        rules.conditions += {condition} - {sympy.true, *rules.conditions}
    return LoweredTrace(trace, reference, method, rules)


def _lift(decomposed: Decomposed, changing: Collection[TensorKey]) -> tuple[dict[ExportedProgram, Method], SizeRules]:
    """Each program, in the symbols of the rules under which all of them hold."""
    parts, traced = {}, []
    for original, program in decomposed.programs.items():
        part = parts[original] = lift(program, changing, decomposed.graph._multiplied)
        Facts(part.graph.output_node()).path = decomposed.trace.paths.get(original)
        traced.append(Traced(read_rules(program, decomposed.graph._signature), decomposed.trace.examples))
        require_kept_axes(traced[-1].rules, part.graph)
    rules, renamings = where_all(traced)
    for part, renaming in zip(parts.values(), renamings, strict=True):
        rename_sizes(part.graph, renaming)
        bound_sizes(rules, part, decomposed.graph._signature, decomposed.trace.examples)
    return parts, rules
