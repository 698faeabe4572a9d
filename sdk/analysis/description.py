"""What a program holds, and whether it can run here."""

from collections import Counter

from rushlight.errors import Error
from rushlight.schema import program as p
from rushlight.sdk.analysis.memory import live_at_fullest, memory_plan
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.signature import declared_inputs, declared_outputs
from rushlight.sdk.instructions import steps_of
from rushlight.sdk.modules import Record


def describe(model: Model) -> Record:
    plans = [model.plan] if model.method else model.file.program.execution_plan
    methods = [_method(model, plan) for plan in plans]
    why_not = _why_it_cannot_run(model)
    return {
        "path": str(model.path),
        "bytes": len(model.file.buffer),
        "data": str(model.data[0]) if model.data else None,
        "data_files": [*map(str, model.data)],
        "runnable": why_not is None,
        "why_not": why_not,
        "metadata": {entry.key: entry.value for entry in model.metadata.entries},
        "methods": methods,
    }


def _why_it_cannot_run(model: Model) -> str | None:
    try:
        model.check()
    except Error as error:
        return str(error)
    return None


def _method(model: Model, plan: p.ExecutionPlan) -> Record:
    steps = steps_of(plan)
    operators = Counter(step.name for step in steps if isinstance(step.call, p.KernelCall))
    delegates = Counter(step.name for step in steps if isinstance(step.call, p.DelegateCall))
    memory = memory_plan(plan, model.origins)
    return {
        "name": plan.name,
        "inputs": declared_inputs(model, plan),
        "outputs": declared_outputs(model, plan),
        "guards": [guard.text for guard in model.record(plan).guards],
        "instructions": len(steps),
        "operators": [{"operator": name, "calls": calls} for name, calls in operators.most_common()],
        "delegates": [{"backend": name, "calls": calls} for name, calls in delegates.most_common()],
        "memory": {
            "planned_bytes": memory["planned_bytes"],
            "arenas": memory["arenas"],
            "fullest_at": memory["fullest_at"],
            "live_at_fullest": live_at_fullest(memory),
        },
        "test_cases": len((model.cases or {}).get(plan.name, [])),
    }
