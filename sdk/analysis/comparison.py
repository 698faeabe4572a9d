"""What changed from one program to another."""

from collections.abc import Sequence
from typing import Any

from rushlight.errors import RunError
from rushlight.runtime import Trace
from rushlight.sdk.analysis.differences import relative_error
from rushlight.sdk.analysis.divergence import follow_error
from rushlight.sdk.analysis.inputs import Inputs
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.overview import FIGURES, Overview
from rushlight.sdk.analysis.signature import actual, changed_inputs, in_order_of
from rushlight.sdk.inspector import Inspector
from rushlight.sdk.modules import Record


def compare_values(a: Model, b: Model, inputs: Inputs) -> Record:
    """`a` is the reference."""
    (expected, reference_values), (outputs, values) = _run(a, inputs), _run(b, inputs)
    if len(outputs) != len(expected):
        raise RunError(f"{a.path} has {len(expected)} outputs, and {b.path} has {len(outputs)}")
    errors = [
        actual(name, output) | {"error": relative_error(output, reference)}
        for (name, reference), output in zip(expected.items(), in_order_of(expected, outputs), strict=True)
    ]
    path = follow_error(reference_values, values)
    return {
        **inputs.fields(),
        "error": max((row["error"] for row in errors), default=0.0),
        "outputs": errors,
        "first_growth": next((row for row in path if row["grows"]), None),
        "error_path": path,
    }


def add_figures(values: Record, a: Overview, b: Overview) -> Record:
    """Completes the report of `compare_values` with size, memory and time."""
    modules = _modules(a.modules(), b.modules(), values["error_path"])
    return {"a": _totals(a), "b": _totals(b), **values, "modules": modules}


def _run(model: Model, inputs: Inputs) -> tuple[dict[str, Any], list[Record]]:
    """The outputs of the first run after a load, and the values on the way to them."""
    trace, plan, values = Trace("tensors"), model.plan, inputs.copies(model)
    try:
        results = model.load_seeded().run(plan.name, values, model.timeout, trace=trace)
    except RunError as error:
        raise RunError(f"{model.path}: {error}") from None
    # In this order, since ExecuTorch's files return them so.
    outputs = changed_inputs(model, plan, values) | dict(zip(model.results(plan), results, strict=True))
    return outputs, Inspector(trace.etdump, model.file, debug_buffer=trace.debug_buffer, method=plan.name).values()


def _totals(overview: Overview) -> Record:
    assert overview.profile
    figures = {key: overview.profile[key] for key in ("path", "method", "planned_bytes", "latency_ms")}
    return figures | {"bytes": overview.size["bytes"]}


def _modules(a: dict[str | None, Record], b: dict[str | None, Record], path: Sequence[Record]) -> list[Record]:
    """Those that changed most come first, by their share of the total size plus that of the total time."""
    errors = {row["module"]: row["error"] for row in sorted(path, key=lambda row: row["error"])}
    absent, rows = dict.fromkeys(FIGURES, 0), []
    for module, described in (a | b).items():
        row = {"module": module, **{name: described[name] for name in ("module_type", "source")}}
        for figure in FIGURES:
            before, after = a.get(module, absent)[figure], b.get(module, absent)[figure]
            row |= {f"a_{figure}": before, f"b_{figure}": after, f"{figure}_change": after - before}
        rows.append(row | {"error": errors.get(module)})
    totals = {figure: sum(row[figure] for row in (*a.values(), *b.values())) or 1 for figure in ("bytes", "time_ms")}
    return sorted(rows, key=lambda row: -sum(abs(row[f"{figure}_change"]) / totals[figure] for figure in totals))
