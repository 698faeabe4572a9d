"""The public forms of the second and the third stage."""

from collections.abc import Mapping
from typing import Any, overload

from rushlight.exir.backends.choice import Backend
from rushlight.exir.emitter.assemble import assemble
from rushlight.exir.emitter.program import Layout, Program
from rushlight.exir.ir.graph import Graph
from rushlight.exir.lowering import lower_methods


@overload
def lower(graph: Graph, backend: Backend = "native") -> Graph: ...
@overload
def lower(graph: Mapping[str, Graph], backend: Backend = "native") -> dict[str, Graph]: ...
def lower(graph: Graph | Mapping[str, Graph], backend: Backend = "native") -> Any:
    """Spell a traced graph with the operators of `backend`, or refuse it and name all that it lacks.

    Methods that share a changing buffer must be lowered together, as a dict from their names to their graphs.
    """
    # Imported here, so that the rest of the exporter works without the compiled runtime.
    from rushlight import runtime

    if isinstance(graph, Mapping):
        return lower_methods(graph, backend, runtime.operators())
    return lower_methods({"forward": graph}, backend, runtime.operators())["forward"]


def emit(
    graph: Graph | Mapping[str, Graph],
    *,
    strip: bool = False,
    metadata: Mapping[str, str] | None = None,
    _layout: Layout | None = None,
) -> Program:
    """Plan the memory of a lowered graph, or of a dict of them by method name, and make the program."""
    methods: Any = graph if isinstance(graph, Mapping) else {"forward": graph}
    return assemble(methods, strip, metadata, _layout or Layout())[0]
