"""Events by operator and by module, as lists of flat dicts."""

import statistics
from collections import defaultdict
from dataclasses import astuple
from functools import cached_property

from rushlight.errors import LoadError
from rushlight.runtime.files import read_program
from rushlight.schema import program as p
from rushlight.schema.container import ProgramFile, Source, copy_of
from rushlight.schema.etdump import ProfileEvent
from rushlight.sdk.inspector.dump import Run, read_dump
from rushlight.sdk.inspector.flops import count_flops
from rushlight.sdk.instructions import MAX_RANK, Step, find_plan, steps_of, tensors_in, value_of
from rushlight.sdk.modules import Record, by_module
from rushlight.sdk.origins import Origins, origin_fields

_KERNEL_PREFIX = "native_call_"
_KERNEL_WRAPPER = "OPERATOR_CALL"  # surrounds the event that has the kernel's name
_CALLS: dict[str, type] = {
    _KERNEL_WRAPPER: p.KernelCall,
    "DELEGATE_CALL": p.DelegateCall,
    "JF_CALL": p.JumpFalseCall,
    "MOVE_CALL": p.MoveCall,
    "FREE_CALL": p.FreeCall,
}
_WHOLE_RUN = "Method::execute"
_NOT_INSTRUCTIONS = {_WHOLE_RUN, "Method::init", "Program::load_method", ""}  # the last is a delegate's own event
_NS_PER_MS = 1e6

_Span = tuple[str, ProfileEvent]  # the most telling name among an instruction's events, and the outermost of them
_Totals = dict[tuple[int | None, str], tuple[int, int]]  # the calls and nanoseconds of each instruction and name


class Inspector:
    """Reads an ETDump, of either schema. Every report is a list of records that `pandas.DataFrame` takes.

    `program` adds operators' full names, modules and line numbers; a dump does not name its method, so give `method`
    unless it is `forward`. `debug_buffer` holds the bytes of logged tensors. All three files may be paths or bytes.
    """

    def __init__(
        self,
        etdump: Source,
        program: Source | ProgramFile | None = None,
        *,
        debug_buffer: Source | None = None,
        method: str | None = None,
    ) -> None:
        self._runs, is_early = read_dump(copy_of(etdump))
        self._buffer = None if debug_buffer is None else copy_of(debug_buffer)
        self._plan = p.ExecutionPlan()
        self._steps: dict[int | None, Step] = {}
        self._origins: dict[int | None, Record] = defaultdict(lambda: origin_fields(None))
        if program is not None and not is_early:
            file = program if isinstance(program, ProgramFile) else read_program(program)
            self._plan, origins = find_plan(file.program, method), Origins(file)
            for index, step in enumerate(steps_of(self._plan)):
                self._steps[index] = step
                self._origins[index] = origin_fields(origins.of_instruction(self._plan.name, index))
            self._check_match()

    def events(self) -> list[Record]:
        """Every timed event. `run` counts the dump's blocks, of which a method's load is one too."""
        return [
            {
                "run": number,
                "block": run.name,
                "name": event.name or event.delegate_debug_id_str or str(event.delegate_debug_id_int),
                "instruction": (index := _instruction(event)),
                "operator": self._steps[index].name if index in self._steps else None,
                "module": self._origins[index]["module"],
                "start_ns": event.start_time,
                "duration_ns": event.end_time - event.start_time,
            }
            for number, run in enumerate(self._runs)
            for event in run.timings
        ]

    def values(self) -> list[Record]:
        """Every logged value. A tensor is a read-only array, or None if its bytes were not kept or not given."""
        return [
            {
                "run": number,
                "instruction": logged.instruction,
                "operator": self._steps[logged.instruction].name if logged.instruction in self._steps else None,
                **self._origins[logged.instruction],
                "is_output": logged.is_output,
                "shape": logged.shape,
                "value": logged.read(self._buffer),
            }
            for number, run in enumerate(self._runs)
            for logged in run.values
        ]

    def latencies_ms(self) -> list[float]:
        """The time of each whole run."""
        wholes = (event for run in self._runs for event in run.timings if event.name == _WHOLE_RUN)
        return [(event.end_time - event.start_time) / _NS_PER_MS for event in wholes]

    def timeline(self) -> list[Record]:
        """The instructions of the fastest run, which other processes disturbed least. `start_ms` begins at 0."""
        spans = min(self._spans, key=_duration, default=[])
        return [
            {
                **self._describe(_instruction(event), name),
                "start_ms": (event.start_time - spans[0][1].start_time) / _NS_PER_MS,
                "time_ms": (event.end_time - event.start_time) / _NS_PER_MS,
            }
            for name, event in spans
        ]

    def by_instruction(self) -> list[Record]:
        """In the order of first execution. `time_ms` and `calls` are for one run: the median over the runs."""
        runs, shapes = self._totals, self._logged_shapes()
        records = []
        for key in {key: None for totals in runs for key in totals}:
            index, name = key
            calls, times = zip(*(totals.get(key, (0, 0)) for totals in runs), strict=True)
            step, count = self._steps.get(index), statistics.median_high(calls)
            records.append(
                {
                    **self._describe(index, name),
                    "calls": count,
                    "time_ms": statistics.median(times) / _NS_PER_MS,
                    "flops": count * self._flops(step, shapes) if step else 0,
                }
            )
        return _with_rates(records)

    def by_operator(self) -> list[Record]:
        """The slowest first."""
        rows: dict[str, Record] = {}
        for record in self.by_instruction():
            row = rows.setdefault(record["operator"], {"operator": record["operator"]})
            for key in ("calls", "time_ms", "flops"):
                row[key] = row.get(key, 0) + record[key]
        return _with_rates(sorted(rows.values(), key=lambda row: -row["time_ms"]))

    def by_module(self) -> list[Record]:
        """The slowest first, by the time of its own instructions; `total_time_ms` includes its submodules."""
        return _with_rates(by_module(self.by_instruction(), "time_ms", "calls", "flops"))

    @cached_property
    def _spans(self) -> list[list[_Span]]:
        return [spans for spans in map(_spans_of, self._runs) if spans]

    @cached_property
    def _totals(self) -> list[_Totals]:
        return [_totals_of(spans) for spans in self._spans]

    def _describe(self, index: int | None, event_name: str) -> Record:
        operator = self._steps[index].name if index in self._steps else event_name.removeprefix(_KERNEL_PREFIX)
        return {"instruction": index, "operator": operator, **self._origins[index]}

    def _check_match(self) -> None:
        seen = {(e.instruction_id, e.name) for run in self._runs for e in run.timings if e.chain_index >= 0}
        for index, name in sorted(seen):
            step = self._steps.get(index)
            if index >= 0 and (step is None or not _could_be(name, step)):
                raise LoadError(
                    f"the ETDump is not from this program's {self._plan.name!r}: instruction {index} is {name!r} "
                    f"in the dump, and {repr(step.name) if step else 'missing'} in the program"
                )

    def _logged_shapes(self) -> dict[int, list[int]]:
        """The actual sizes of the tensors that kernels wrote. The program has only upper bounds."""
        shapes = {}
        for logged in (logged for run in self._runs for logged in run.values):
            step = self._steps.get(logged.instruction)
            if step and isinstance(step.call, p.KernelCall) and step.args and logged.shape is not None:
                shapes[step.args[-1]] = logged.shape[:MAX_RANK]
        return shapes

    def _flops(self, step: Step, logged: dict[int, list[int]]) -> int:
        """0 if the sizes are dynamic and the dump has not logged them."""
        shapes = []
        for index in tensors_in(self._plan, step.args):
            tensor = value_of(self._plan, index)
            assert isinstance(tensor, p.Tensor)
            shapes.append(logged.get(index) if tensor.shape_dynamism else tensor.sizes)
        values = enumerate(value_of(self._plan, index) for index in step.args)
        numbers = {at: astuple(value)[0] for at, value in values if isinstance(value, p.Int | p.Bool)}
        return count_flops(step.name, shapes, numbers)


def _could_be(event_name: str, step: Step) -> bool:
    if event_name.startswith(_KERNEL_PREFIX):
        return _stem(event_name.removeprefix(_KERNEL_PREFIX)) == _stem(step.name.rpartition(":")[2])
    return isinstance(step.call, _CALLS.get(event_name, object))


def _stem(operator: str) -> str:
    """ExecuTorch names a kernel by its C++ source, which may differ in overload and in underscores."""
    return operator.partition(".")[0].strip("_")


def _instruction(event: ProfileEvent) -> int | None:
    return event.instruction_id if event.chain_index >= 0 and event.instruction_id >= 0 else None


def _spans_of(run: Run) -> list[_Span]:
    """One event for each executed instruction, so that nothing counts twice."""
    spans: list[_Span] = []
    for event in run.timings:
        if event.name == _KERNEL_WRAPPER and spans and _wraps(event, spans[-1][1]):
            spans[-1] = (spans[-1][0], event)
        elif event.name not in _NOT_INSTRUCTIONS:
            spans.append((event.name, event))
    return spans


def _wraps(outer: ProfileEvent, inner: ProfileEvent) -> bool:
    return inner.name.startswith(_KERNEL_PREFIX) and inner.instruction_id == outer.instruction_id


def _duration(spans: list[_Span]) -> int:
    return spans[-1][1].end_time - spans[0][1].start_time


def _totals_of(spans: list[_Span]) -> _Totals:
    totals: _Totals = {}
    for name, event in spans:
        key = (_instruction(event), name)
        calls, time = totals.get(key, (0, 0))
        totals[key] = (calls + 1, time + event.end_time - event.start_time)
    return totals


def _with_rates(records: list[Record]) -> list[Record]:
    total = sum(record["time_ms"] for record in records)
    for record in records:
        record["share"] = record["time_ms"] / total if total else 0.0
        timed = record["flops"] and record["time_ms"]
        record["gflops"] = record["flops"] / record["time_ms"] / _NS_PER_MS if timed else None
    return records
