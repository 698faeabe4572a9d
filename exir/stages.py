"""The public forms of the second and the third stage."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from rushlight.exir.backends.choice import Backend, choose_target
from rushlight.exir.backends.custom import read_custom_operators, with_custom_kernels
from rushlight.exir.emitter.assemble import assemble
from rushlight.exir.emitter.program import Layout, Program
from rushlight.exir.ir.graph import Graph
from rushlight.exir.lowering import lower_methods
from rushlight.exir.quantize.options import DEFAULT_MAX_ERROR, read_options
from rushlight.exir.quantize.pipeline import quantize_methods

Graphs = TypeVar("Graphs", Graph, Mapping[str, Graph])


def lower(
    graph: Graphs,
    backend: Backend = "native",
    *,
    quantize: str | None = None,
    max_error: float = DEFAULT_MAX_ERROR,
    calibration: Iterable[Any] | None = None,
    keep_float: Iterable[str] = (),
    custom_operators: Iterable[Any] = (),
) -> Graphs:
    """Spell a traced graph with the operators of `backend`, or refuse it and name all that it lacks.

    Methods that share a changing buffer must be lowered together, as a dict from their names to their graphs. The
    other options are those of `export`.
    """
    # Imported here, so that the rest of the exporter works without the compiled runtime.
    from rushlight import runtime

    target = with_custom_kernels(choose_target(backend, runtime.operators()), read_custom_operators(custom_operators))
    quantization = read_options(quantize, max_error, calibration, keep_float, target)
    methods: Any = lower_methods(graph if isinstance(graph, Mapping) else {"forward": graph}, target)
    if quantization is not None:
        methods = quantize_methods(methods, quantization)
    lowered: Graphs = methods if isinstance(graph, Mapping) else methods["forward"]
    return lowered


def emit(
    graph: Graph | Mapping[str, Graph], *, strip: bool = False, metadata: Mapping[str, str] | None = None
) -> Program:
    """Plan the memory of a lowered graph, or of a dict of them by method name, and make the program."""
    methods: Any = graph if isinstance(graph, Mapping) else {"forward": graph}
    return assemble(methods, strip, metadata, Layout())[0]
