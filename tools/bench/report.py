"""The benchmark's results as Markdown tables, ready for docs/benchmarks.md."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .engines import OURS
from .measure import TOLERANCE
from .models import CALL_COST_MODEL
from .race import Figures


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    figures: dict[str, Figures]
    floor_seconds: float
    file_bytes: dict[str, int]
    # What our file plans for activations. Zero when we are not in the race.
    planned_bytes: int


def table(header: Sequence[str], rows: Sequence[Sequence[object]], *, labels: int) -> str:
    """The first `labels` columns are set to the left, and the rest to the right."""
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * width if i < labels else "-" * (width - 1) + ":" for i, width in enumerate(widths)]
    lines = [
        " | ".join(cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in [cells[0], rule, *cells[1:]]
    ]
    return "\n".join(f"| {line} |" for line in lines)


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{4 if seconds < 1e-4 else 2 if seconds < 0.1 else 0}f}"


def _figures_table(results: Sequence[Result]) -> str:
    header = [
        "Model",
        "Threads",
        "Engine",
        "Latency, ms",
        "× floor",
        "First result, ms",
        "Peak, MB",
        "Growth, MB",
        "File, MB",
        "Error",
    ]
    rows = [
        [
            result.model,
            result.threads,
            engine,
            milliseconds(figures.latency_seconds),
            f"{figures.latency_seconds / result.floor_seconds:.2f}",
            milliseconds(figures.first_result_seconds),
            *map(megabytes, (figures.peak_bytes, figures.growth_bytes, result.file_bytes[engine])),
            f"{figures.error:.1e}" + (" WRONG" if figures.error > TOLERANCE else ""),
        ]
        for result in results
        for engine, figures in result.figures.items()
    ]
    return table(header, rows, labels=3)


def _speed_ratios(result: Result, peers: Sequence[str]) -> list[float]:
    """Our speed as a multiple of each peer's, of the fastest one's, and of the speed halfway from that to the floor."""
    latencies = [result.figures[peer].latency_seconds for peer in peers]
    marks = [*latencies, min(latencies), (min(latencies) + result.floor_seconds) / 2]
    return [mark / result.figures[OURS].latency_seconds for mark in marks]


def _speed_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    rows: list[list[object]] = []
    for threads in sorted({result.threads for result in results}):
        ratios = {result.model: _speed_ratios(result, peers) for result in results if result.threads == threads}
        apart = {CALL_COST_MODEL: ratios.pop(CALL_COST_MODEL)} if CALL_COST_MODEL in ratios else {}
        if len(ratios) > 1:
            columns = zip(*ratios.values(), strict=True)
            ratios["geometric mean"] = [statistics.geometric_mean(column) for column in columns]
        rows += [[model, threads, *(f"{ratio:.2f}×" for ratio in row)] for model, row in (ratios | apart).items()]
    return table(["Model", "Threads", *peers, "Fastest peer", "Halfway to the floor"], rows, labels=2)


def _start_up_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    rows = []
    for result in results:
        times = {name: max(0, f.first_result_seconds - f.latency_seconds) for name, f in result.figures.items()}
        rows.append([result.model, result.threads, *(milliseconds(times[name]) for name in (OURS, *peers))])
    return table(["Model", "Threads", OURS, *peers], rows, labels=2)


def _memory_table(results: Sequence[Result]) -> str:
    rows = []
    for result in results:
        file, planned = result.file_bytes[OURS], result.planned_bytes
        sizes = (file, planned, 1.5 * file + planned + 20e6, result.figures[OURS].growth_bytes)
        rows.append([result.model, result.threads, *map(megabytes, sizes)])
    return table(["Model", "Threads", "File, MB", "Activations, MB", "Budget, MB", "Growth, MB"], rows, labels=2)


def report(results: Sequence[Result]) -> str:
    engines = list(results[0].figures)
    peers = [engine for engine in engines if engine != OURS]
    tables = {}
    if OURS in engines and peers:
        tables["rushlight's speed as a multiple of each peer's"] = _speed_table(results, peers)
        tables["Start-up, in ms"] = _start_up_table(results, peers)
    if OURS in engines:
        tables["rushlight's memory"] = _memory_table(results)
    tables["All figures"] = _figures_table(results)
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in tables.items())
