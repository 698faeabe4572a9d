"""Where a method's time goes."""

import statistics
from collections.abc import Sequence

from rushlight.errors import LoadError
from rushlight.runtime import Trace
from rushlight.schema.container import Source
from rushlight.sdk.analysis.inputs import Inputs
from rushlight.sdk.analysis.memory import planned_bytes
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.timing import Repeater, Schedule
from rushlight.sdk.inspector import Inspector
from rushlight.sdk.modules import Record

_MOST_RUNS = 100


def trace_times(models: Sequence[Model], inputs: Inputs, schedule: Schedule) -> list[Trace]:
    """After one run each to warm up, the models take turns, so that a busy spell of the machine slows them alike."""
    subjects = [(Repeater(model, inputs), model.load(), Trace("shapes")) for model in models]
    for repeater, module, _ in subjects:
        repeater.seconds(module)
    for _ in schedule.rounds(most=_MOST_RUNS):
        for repeater, module, trace in subjects:
            repeater.seconds(module, trace)
    return [trace for *_, trace in subjects]


def trace_tensors(model: Model, inputs: Inputs) -> Trace:
    """The first run after a load, with every value that it computed."""
    trace = Trace("tensors")
    model.load().run(model.plan.name, inputs.copies(model), model.timeout, trace=trace)
    return trace


def read_profile(model: Model, etdump: Source) -> Record:
    inspector = Inspector(etdump, model.file, method=model.plan.name)
    instructions, latencies = inspector.by_instruction(), inspector.latencies_ms()
    if not instructions and not latencies:
        raise LoadError("the ETDump has no timings of a run")
    return {
        "path": str(model.path),
        "method": model.plan.name,
        "runs": len(latencies),
        "latency_ms": statistics.median(latencies) if latencies else sum(row["time_ms"] for row in instructions),
        "planned_bytes": planned_bytes(model.plan),
        "modules": inspector.by_module(),
        "operators": inspector.by_operator(),
        "instructions": instructions,
        "timeline": inspector.timeline(),
    }
