"""The second stage: from a captured graph to the calls that a backend's runtime will make."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torch import fx

from rushlight.errors import ExportError
from rushlight.exir.backends.target import Target
from rushlight.exir.capture.torch_export import one_at_a_time
from rushlight.exir.emitter.guards import as_guard
from rushlight.exir.ir.constants import sharing_constants
from rushlight.exir.ir.editing import drop_constants
from rushlight.exir.ir.graph import Graph, Signature
from rushlight.exir.ir.method import Method
from rushlight.exir.ir.nodes import TensorKey, blocks
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.paths import Fork, Tree
from rushlight.exir.lowering_traces import Decomposed, LoweredTrace, lower_trace
from rushlight.exir.passes.lift import changing_weights, multiplied_weights
from rushlight.exir.passes.merge import merge
from rushlight.exir.passes.pipeline import optimized
from rushlight.exir.passes.support import refusal, unsupported_calls
from rushlight.exir.quantize.report import Report
from rushlight.exir.sizes.combining import Traced, input_types, rename_sizes, where_any
from rushlight.exir.sizes.coverage import Coverage, Gap
from rushlight.exir.sizes.probe import Probe
from rushlight.exir.sizes.questions import insert_check, question
from rushlight.exir.sizes.rules import SizeRules


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Lowered(Graph):
    """One method, ready for `emit`."""

    _target: Target
    _method: Method
    _reference: Method  # The same before any optimization, and still functional.
    _rules: SizeRules
    _quantization: Report | None = None  # If there is one, the reference is the quantized graph.

    def _blocks(self) -> list[fx.Graph]:
        return blocks(self._method.graph)


@one_at_a_time()
@sharing_constants()
def lower_methods(graphs: Mapping[str, Graph], target: Target) -> dict[str, Lowered]:
    """Lower the methods of one file together, since a buffer that one of them changes is no constant to the others."""
    for graph in graphs.values():
        if not isinstance(graph, Graph) or isinstance(graph, Lowered):
            raise ExportError(f"expected a Graph from `trace`, got {type(graph).__name__}")
    multiplied = {name: multiplied_weights(graph.exported) for name, graph in graphs.items()}
    of_others = {name: {key for other in graphs if other != name for key in multiplied[other]} for name in graphs}
    graphs = {name: dataclasses.replace(graph, _multiplied=of_others[name]) for name, graph in graphs.items()}
    traces = {name: [Decomposed(graph, trace, target) for trace in graph._traces] for name, graph in graphs.items()}
    while True:
        written, changing = _settle_state(list(traces.values()))
        lowered = {name: _lower(own, written, changing) for name, own in traces.items()}
        # A trace that was added may write to more.
        if _settle_state(list(traces.values())) == (written, changing):
            return lowered
        drop_packed_weights(lowered)


def drop_packed_weights(methods: Mapping[str, Lowered]) -> None:
    """They can then be quantized or verified, but not emitted."""
    for lowered in methods.values():
        drop_constants(lowered._method.graph)


def _settle_state(methods: Sequence[list[Decomposed]]) -> tuple[set[TensorKey], set[TensorKey]]:
    """The weights that are written, and those of them that are state. A trace that took one as fixed is made anew."""
    written: set[TensorKey] = set()
    while True:
        programs = [program for own in methods for item in own for program in item.programs.values()]
        written |= changing_weights(programs, ())
        stale = [(own, item) for own in methods for item in own if not written.isdisjoint(item.trace.assumed)]
        if not stale:
            carried = [key for own in methods for item in own for key in item.trace.carried]
            return written, changing_weights(programs, carried)
        for own, item in stale:
            assert item.graph._trace_at is not None
            trace = item.graph._trace_at(item.trace.examples, item.trace.frozen, written)
            own[own.index(item)] = Decomposed(item.graph, trace, item.target)


def _lower(traces: list[Decomposed], written: Collection[TensorKey], changing: Collection[TensorKey]) -> Lowered:
    """Adds to `traces` until they cover the sizes that were asked for."""
    graph, target = traces[0].graph, traces[0].target
    parts = [lower_trace(item, changing) for item in traces]
    coverage = Coverage(graph._signature, Probe(graph, parts[0].reference))
    while gap := coverage.find_gap([Traced(part.rules, part.trace.examples) for part in parts]):
        coverage.check_room([part.trace for part in parts])
        drop_constants(parts[-1].method.graph)
        decomposed, part = _fill(gap, graph, target, written, changing)
        if part.reference.output_structure != parts[0].reference.output_structure:
            raise ExportError(
                f"{gap.description}, and there gives other outputs, as a list with an item for each image does\n"
                "A file's outputs have one structure: fix that size, or return tensors that hold the whole batch"
            )
        traces.append(decomposed)
        parts.append(part)

    reference, rules = _dispatch(parts, graph._signature)
    checks = [condition for condition in rules.conditions if as_guard(condition, rules) is None]
    for condition in checks:
        insert_check(condition, reference.graph, rules, graph._signature)
    method = parts[-1].method
    if len(parts) > 1 or checks:
        drop_constants(method.graph)
        method = optimized(reference, target)
        if refused := unsupported_calls(method.graph, target):
            raise refusal(refused, target)
    captured = {field.name: getattr(graph, field.name) for field in dataclasses.fields(graph)}
    captured["_traces"] = [part.trace for part in parts]
    return Lowered(**captured, _target=target, _method=method, _reference=reference, _rules=rules)


def _fill(
    gap: Gap, graph: Graph, target: Target, written: Collection[TensorKey], changing: Collection[TensorKey]
) -> tuple[Decomposed, LoweredTrace]:
    """A trace that takes the gap's sizes, and as many others as it can."""
    if graph._trace_at is None:
        raise ExportError(
            f"{gap.description}, which the file would refuse: pass the nn.Module, so that each path can be traced"
        )

    def lowered_with(frozen: Collection[tuple[int, int]]) -> tuple[Decomposed, LoweredTrace]:
        assert graph._trace_at is not None
        decomposed = Decomposed(graph, graph._trace_at(gap.examples, frozen, written), target)
        return decomposed, lower_trace(decomposed, changing)

    for frozen in gap.axes_to_freeze():
        with contextlib.suppress(ExportError):
            decomposed, part = lowered_with(frozen)
            if part.rules.admits(part.rules.point_of(gap.examples)):
                return decomposed, part
    try:
        return lowered_with(list(gap.sizes))
    except ExportError as error:
        raise ExportError(f"{gap.description}, where {error}") from error


def _dispatch(parts: Sequence[LoweredTrace], signature: Signature) -> tuple[Method, SizeRules]:
    """A run takes the first trace that holds for its sizes."""
    rules, renamings, tests = where_any([Traced(part.rules, part.trace.examples) for part in parts])
    for part, renaming in zip(parts, renamings, strict=True):
        rename_sizes(part.reference.graph, renaming)
    tree: Tree[Method] = parts[-1].reference
    for part, test in reversed(list(zip(parts[:-1], tests, strict=False))):
        tree = Fork(question(test, rules, signature), part.reference, tree, Origin())
    return merge(tree, input_types(rules, signature.examples), rules.ranges), rules
