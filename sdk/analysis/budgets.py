"""Holds a program to limits, and names what contributes most when it passes one."""

from collections.abc import Callable, Iterable, Sequence

from rushlight.schema.program import ExecutionPlan
from rushlight.sdk.analysis.memory import live_at_fullest, memory_plan, planned_bytes
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.sizes import measure_size
from rushlight.sdk.modules import Record, by_module, module_label, names_modules

_NAMED = 3
_Contributors = Iterable[tuple[str, float]]


def check_size(model: Model, limit: int | None) -> list[Record]:
    return _check("size", len(model.file.buffer), limit, lambda: _stored(model))


def check_planned_memory(model: Model, plans: Sequence[ExecutionPlan], limit: int | None) -> list[Record]:
    """Of the method that needs most."""
    plan = max(plans, key=planned_bytes, default=ExecutionPlan())
    return _check("planned memory", planned_bytes(plan), limit, lambda: _planned(model, plan))


def check_peak_memory(model: Model, peak: int, limit: int | None) -> list[Record]:
    def contributors() -> _Contributors:
        weights = [(f"{name} (weights)", size) for name, size in _stored(model)]
        return [*weights, *((f"{name} (activations)", size) for name, size in _planned(model, model.plan))]

    return _check("peak memory", peak, limit, contributors)


def check_latency(latency_ms: float, limit: float | None, profile: Callable[[], Record]) -> list[Record]:
    def contributors() -> _Contributors:
        report = profile()
        return _of_modules(report["modules"], "time_ms") or [(r["operator"], r["time_ms"]) for r in report["operators"]]

    return _check("latency", latency_ms, limit, contributors)


def check_compared_error(comparison: Record, limit: float | None) -> list[Record]:
    """Error compounds, so the modules to blame are those where it jumps, and not those where it is largest."""
    growths = [(module_label(row["place"]), row["error"]) for row in comparison["error_path"] if row["grows"]][:_NAMED]
    outputs = [(row["name"], row["error"]) for row in comparison["outputs"]]
    return _check("error", comparison["error"], limit, lambda: growths or outputs)


def check_case_error(checked: Record, limit: float | None) -> list[Record]:
    rows = [(f"{row['method']} case {row['case']} {row['output']}", row["error"]) for row in checked["cases"]]
    return _check("error", checked["error"], limit, lambda: rows)


def _check(
    budget: str, measured: float, limit: float | None, contributors: Callable[[], _Contributors]
) -> list[Record]:
    """No record if there is no limit."""
    if limit is None:
        return []
    passed = measured <= limit
    largest = [] if passed else sorted(contributors(), key=lambda pair: -pair[1])[:_NAMED]
    named = [{"name": name, "amount": amount} for name, amount in largest if amount]
    return [{"budget": budget, "limit": limit, "measured": measured, "passed": passed, "contributors": named}]


def _of_modules(modules: Sequence[Record], key: str) -> list[tuple[str, float]]:
    """Nothing if the program does not name its modules."""
    return [(module_label(row["module"]), row[key]) for row in modules] if names_modules(modules) else []


def _stored(model: Model) -> _Contributors:
    size = measure_size(model)
    stored = _of_modules(size["modules"], "bytes") or [(row["name"], row["bytes"]) for row in size["contents"]]
    overhead = [(f"the file's {row['kind']}", row["bytes"]) for row in size["kinds"] if row["kind"] == "tables"]
    return [*stored, *overhead]


def _planned(model: Model, plan: ExecutionPlan) -> _Contributors:
    live = live_at_fullest(memory_plan(plan, model.origins))
    described = [(f"{row['dtype']}{row['shape']} from {row['operator'] or 'the start'}", row["bytes"]) for row in live]
    return _of_modules(by_module(live, "bytes"), "bytes") or described
