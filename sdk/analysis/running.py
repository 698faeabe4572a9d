"""Runs a method once, or checks the test cases of a bundled program."""

from typing import Any

import numpy as np

from rushlight.errors import LoadError, RunError
from rushlight.sdk.analysis.differences import is_close, relative_error
from rushlight.sdk.analysis.inputs import Inputs
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.signature import actual, changed_inputs
from rushlight.sdk.instructions import find_plan
from rushlight.sdk.modules import Record

_PREVIEW = 8


def run_once(model: Model, inputs: Inputs) -> tuple[Record, dict[str, Any]]:
    """The report, and the outputs by name. Inputs that the method changed follow them, under their own names."""
    plan, values = model.plan, inputs.copies(model)
    outputs = dict(zip(model.results(plan), model.load().run(plan.name, values, model.timeout), strict=True))
    outputs |= changed_inputs(model, plan, values)
    report = {"path": str(model.path), "method": plan.name, **inputs.fields()}
    return report | {"outputs": [_summary(*output) for output in outputs.items()]}, outputs


def _summary(name: str, value: Any) -> Record:
    if not isinstance(value, np.ndarray):
        return actual(name, value) | {"first_values": [value]}
    first = value.flat[:_PREVIEW]
    return actual(name, value) | {"first_values": (first.astype(float) if first.dtype.kind == "V" else first).tolist()}


def check_cases(model: Model, *, rtol: float, atol: float) -> Record:
    """A row for each expected output. The cases run in order, and the state carries from one to the next."""
    suites = {name: cases for name, cases in (model.cases or {}).items() if cases and model.method in (None, name)}
    if not suites:
        raise LoadError(f"{model.path} has no test cases" + (f" for {model.method!r}" if model.method else ""))
    module = model.load_seeded()
    rows: list[Record] = []
    for method, cases in suites.items():
        plan = find_plan(model.file.program, method)
        for number, case in enumerate(cases):
            values = [np.array(value) if isinstance(value, np.ndarray) else value for value in case.inputs]
            try:
                results = module.run(method, values, model.timeout)
            except RunError as error:
                raise RunError(f"case {number}: {error}") from None
            outputs = [*changed_inputs(model, plan, values).items(), *zip(model.results(plan), results, strict=True)]
            if len(case.expected_outputs) != len(outputs):
                count = len(case.expected_outputs)
                raise LoadError(f"{method}, case {number} expects {count} outputs, and the method has {len(outputs)}")
            for (name, output), expected in zip(outputs, case.expected_outputs, strict=True):
                error_size = relative_error(output, expected)
                passed = is_close(output, expected, rtol=rtol, atol=atol)
                rows.append({"method": method, "case": number, "output": name, "error": error_size, "passed": passed})
    return {
        "path": str(model.path),
        "rtol": rtol,
        "atol": atol,
        "passed": all(row["passed"] for row in rows),
        "error": max((row["error"] for row in rows), default=0.0),
        "cases": rows,
    }
