"""What the commands that read a program do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rushlight.errors import Error, RunError
from rushlight.sdk.analysis import budgets, comparison, timing
from rushlight.sdk.analysis.description import describe
from rushlight.sdk.analysis.inputs import Inputs, find_inputs, is_dynamic, read_inputs
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.numpy_files import pack_arrays
from rushlight.sdk.analysis.overview import Overview
from rushlight.sdk.analysis.profiling import read_profile, trace_tensors, trace_times
from rushlight.sdk.analysis.running import check_cases, run_once
from rushlight.sdk.analysis.sizes import measure_size
from rushlight.sdk.analysis.timeline import perfetto_trace
from rushlight.sdk.cli import targets
from rushlight.sdk.cli.messages import progress, say
from rushlight.sdk.cli.output import Output, write
from rushlight.sdk.modules import Record
from rushlight.sdk.report import page, sections

__all__ = ["Model", "Output"]


class Limits(NamedTuple):
    size: int | None = None
    memory: int | None = None
    latency_ms: float | None = None
    error: float | None = None


class Workload(NamedTuple):
    paths: Sequence[Path] = ()
    sizes: Mapping[int, int] | None = None
    runs: int | None = None

    def inputs(self, model: Model, advice: str = "give inputs or --sizes") -> Inputs:
        inputs = find_inputs(model, self.paths, self.sizes or {})
        if inputs.origin == "made up" and not self.sizes and is_dynamic(model):
            say(f"making up inputs of the largest sizes that the model takes; {advice} for others")
        return inputs


class ProfileFiles(NamedTuple):
    html: Path | None
    perfetto: Path | None
    etdump: Path | None
    debug_buffer: Path | None


def open_model(
    path: Path,
    method: str | None,
    data: Sequence[Path] | None,
    threads: int | None = None,
    timeout: float | None = None,
) -> Model:
    model = Model(path, method=method, data=data or (), threads=threads, timeout=timeout)
    if model.data and not data:
        say(f"using the weights in {model.data[0]}")
    return model


def run(model: Model, paths: Sequence[Path], target: Path | None, output: Output) -> None:
    if target:
        targets.check([(target, targets.arrays_named(target))], [*model.files, *paths])
    inputs = read_inputs(model, paths)
    with progress("Running", measured=False):
        report, values = run_once(model, inputs)
    if target:
        write(target, pack_arrays(values, archive=targets.arrays_named(target) is targets.NPZ))
    output.show(report, sections.of_run)


def check(model: Model, rtol: float, atol: float, limits: Limits, output: Output) -> None:
    with progress("Checking", measured=False):
        report = check_cases(model, rtol=rtol, atol=atol)
    output.show(report, sections.of_cases, budgets.check_case_error(report, limits.error))
    if failed := [row for row in report["cases"] if not row["passed"]]:
        first = "{method}, case {case}, {output}".format(**failed[0])
        raise RunError(f"{len(failed)} of {len(report['cases'])} outputs are not as expected, starting with {first}")


def inspect(model: Model, limits: Limits, output: Output) -> None:
    output.show(describe(model), sections.of_description, _file_budgets(model, limits))


def size(model: Model, html: Path | None, limits: Limits, output: Output) -> None:
    targets.check([(html, targets.HTML)], model.files)
    if html:
        try:
            if model.needs_data and not model.data:
                raise Error("its weights are in a .ptd file; for a timeline, use `rushlight profile --data --html`")
            inputs = Workload().inputs(model, advice="use `rushlight profile --html`")
            overview = Overview.of(model, _profiles([model], inputs)[0])
        except Error as error:
            overview = Overview.of(model, None, why_not=page.without_folders(str(error), model.files))
        write(html, page.program_page(overview))
    output.show(measure_size(model), sections.of_size, _file_budgets(model, limits))


def profile(
    model: Model,
    source: Workload | Path,
    files: ProfileFiles,
    limits: Limits,
    output: Output,
) -> None:
    """`source` is what to run, or an ETDump."""
    kinds = targets.HTML, targets.PERFETTO, targets.ETDUMP, targets.debug_buffer_of(files.etdump)
    targets.check(
        zip(files, kinds, strict=True), [*model.files, *([source] if isinstance(source, Path) else source.paths)]
    )
    if isinstance(source, Path):
        with progress("Reading", measured=False):
            report = read_profile(model, source)
    else:
        inputs = source.inputs(model)
        with progress("Profiling") as update:
            [trace] = trace_times([model], inputs, timing.Schedule(source.runs, progress=update))
        report = read_profile(model, trace.etdump) | inputs.fields()
        if files.debug_buffer:
            trace = trace_tensors(model, inputs)
            write(files.debug_buffer, trace.debug_buffer, targets.BUFFER_END)
        if files.etdump:
            write(files.etdump, trace.etdump)
    if files.perfetto:
        write(files.perfetto, perfetto_trace(report["timeline"]))
    if files.html:
        write(files.html, page.program_page(Overview.of(model, report)))
    output.show(report, sections.of_profile, _method_budgets(model, report, limits))


def compare(a: Model, b: Model, work: Workload, html: Path | None, limits: Limits, output: Output) -> None:
    targets.check([(html, targets.HTML)], [*a.files, *b.files, *work.paths])
    inputs = work.inputs(a)
    with progress("Comparing values", measured=False):
        report = comparison.compare_values(a, b, inputs)
    profiles = _profiles([a, b], inputs, work.runs)
    overviews = [Overview.of(a, profiles[0]), Overview.of(b, profiles[1])]
    report = comparison.add_figures(report, *overviews)
    if html:
        write(html, page.comparison_page(report, overviews))
    checked = _method_budgets(b, profiles[1], limits) + budgets.check_compared_error(report, limits.error)
    output.show(report, sections.of_comparison, checked)


def bench(model: Model, work: Workload, limits: Limits, output: Output) -> None:
    inputs = work.inputs(model)
    with progress("Measuring") as update:
        report = timing.bench(model, inputs, timing.Schedule(work.runs, progress=update))
    checked = [
        *budgets.check_size(model, limits.size),
        *budgets.check_peak_memory(model, report["peak_memory_bytes"], limits.memory),
        *budgets.check_latency(report["latency_ms"]["p50"], limits.latency_ms, lambda: _profiles([model], inputs)[0]),
    ]
    output.show(report, sections.of_bench, checked)


def _profiles(models: Sequence[Model], inputs: Inputs, runs: int | None = None) -> list[Record]:
    with progress("Profiling") as update:
        traces = trace_times(models, inputs, timing.Schedule(runs, progress=update))
    return [read_profile(model, trace.etdump) | inputs.fields() for model, trace in zip(models, traces, strict=True)]


def _file_budgets(model: Model, limits: Limits) -> list[Record]:
    plans = [model.plan] if model.method else model.file.program.execution_plan
    return budgets.check_size(model, limits.size) + budgets.check_planned_memory(model, plans, limits.memory)


def _method_budgets(model: Model, profile: Record, limits: Limits) -> list[Record]:
    return [
        *budgets.check_size(model, limits.size),
        *budgets.check_planned_memory(model, [model.plan], limits.memory),
        *budgets.check_latency(profile["latency_ms"], limits.latency_ms, lambda: profile),
    ]
