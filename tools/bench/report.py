"""The benchmark's results as Markdown tables, ready for docs/benchmarks.md."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .engines import OURS
from .measure import TOLERANCE
from .race import Figures


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    figures: dict[str, Figures]
    file_bytes: dict[str, int]
    # What our file plans for activations. Zero when we are not in the race.
    planned_bytes: int


def _table(header: Sequence[str], rows: Sequence[Sequence[object]], *, labels: int) -> str:
    """The first `labels` columns are set to the left, and the rest to the right."""
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * width if i < labels else "-" * (width - 1) + ":" for i, width in enumerate(widths)]
    lines = [
        " | ".join(cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in [cells[0], rule, *cells[1:]]
    ]
    return "\n".join(f"| {line} |" for line in lines)


def _megabytes(count: float) -> str:
    return f"{count / 1e6:.1f}"


def _figures_table(results: Sequence[Result]) -> str:
    header = [
        "Model",
        "Threads",
        "Engine",
        "Latency, ms",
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
            f"{figures.latency_seconds * 1e3:.2f}",
            f"{figures.first_result_seconds * 1e3:.1f}",
            *map(_megabytes, (figures.peak_bytes, figures.growth_bytes, result.file_bytes[engine])),
            f"{figures.error:.1e}" + (" WRONG" if figures.error > TOLERANCE else ""),
        ]
        for result in results
        for engine, figures in result.figures.items()
    ]
    return _table(header, rows, labels=3)


def _speed_table(results: Sequence[Result], peers: Sequence[str]) -> str:
    rows: list[list[object]] = []
    for threads in sorted({result.threads for result in results}):
        ratios = {}
        for result in results:
            if result.threads == threads:
                row = [result.figures[peer].latency_seconds / result.figures[OURS].latency_seconds for peer in peers]
                ratios[result.model] = [*row, min(row)]
        ratios["geometric mean"] = [statistics.geometric_mean(column) for column in zip(*ratios.values(), strict=True)]
        rows += [[model, threads, *(f"{ratio:.2f}×" for ratio in row)] for model, row in ratios.items()]
    return _table(["Model", "Threads", *peers, "fastest peer"], rows, labels=2)


def _memory_table(results: Sequence[Result]) -> str:
    rows = []
    for result in results:
        file, planned = result.file_bytes[OURS], result.planned_bytes
        sizes = (file, planned, 1.5 * file + planned + 20e6, result.figures[OURS].growth_bytes)
        rows.append([result.model, result.threads, *map(_megabytes, sizes)])
    return _table(["Model", "Threads", "File, MB", "Activations, MB", "Budget, MB", "Growth, MB"], rows, labels=2)


def report(results: Sequence[Result]) -> str:
    engines = list(results[0].figures)
    parts = [_figures_table(results)]
    if OURS in engines:
        if peers := [engine for engine in engines if engine != OURS]:
            parts += ["rushlight's speed as a multiple of each peer's:", _speed_table(results, peers)]
        parts += ["rushlight's memory; the budget is 1.5 × file + activations + 20 MB:", _memory_table(results)]
    return "\n\n".join(parts)
