"""The results as Markdown tables and a chart, ready for docs/quantization.md."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engines import OURS
from ..publish import save_chart, with_figures
from ..race import Figures
from ..report import megabytes, milliseconds, table
from .variants import BASELINE, BFLOAT16

_INT16 = f"{OURS} int16"


@dataclass(frozen=True)
class Result:
    model: str
    figures: dict[int, dict[str, Figures]]  # By thread count, and then by variant.
    file_bytes: dict[str, int]
    cosines: dict[str, float]

    def speed(self, name: str, over: Sequence[str]) -> list[float]:
        """As a multiple of the quickest of `over`, for each thread count."""
        return [
            min(f[other].latency_seconds for other in over) / f[name].latency_seconds for f in self.figures.values()
        ]

    def error(self, name: str) -> float:
        return max(figures[name].error for figures in self.figures.values())


def _multiples(ratios: Sequence[float]) -> str:
    return " / ".join(f"{ratio:.2f}×" for ratio in ratios)


def _int16_table(results: Sequence[Result]) -> str:
    names = list(results[0].file_bytes)
    peers = [name for name in names if name.endswith("float32") and name != BASELINE]
    columns = {"Over our float32": (_INT16, [BASELINE])}
    if peers:
        columns["Over the fastest float32 peer"] = _INT16, peers
    if BFLOAT16 in names:
        columns["Over OpenVINO's bfloat16"] = _INT16, [BFLOAT16]
    judged = {"Error": _INT16} | ({"bfloat16's error": BFLOAT16} if BFLOAT16 in names else {})
    rows = [
        [
            result.model,
            *(_multiples(result.speed(*column)) for column in columns.values()),
            *(f"{result.error(name):.1e}" for name in judged.values()),
        ]
        for result in results
    ]
    means = [
        _multiples([statistics.geometric_mean(s) for s in zip(*(r.speed(*column) for r in results), strict=True)])
        for column in columns.values()
    ]
    return table(["Model", *columns, *judged], [*rows, ["geometric mean", *means, *[""] * len(judged)]], labels=1)


def _narrow_table(results: Sequence[Result]) -> str:
    rows = [
        [
            result.model,
            name,
            " / ".join(milliseconds(figures[name].latency_seconds) for figures in result.figures.values()),
            _multiples(result.speed(name, [BASELINE])),
            milliseconds(max(figures[name].first_result_seconds for figures in result.figures.values())),
            megabytes(max(figures[name].growth_bytes for figures in result.figures.values())),
            megabytes(result.file_bytes[name]),
            f"{result.cosines[name]:.4f}" if name in result.cosines else "",
        ]
        for result in results
        for name in result.file_bytes
        if result.cosines and name in [BASELINE, _INT16, *result.cosines]
    ]
    header = ["Model", "Variant", "Latency, ms", "Speed", "First result, ms", "Growth, MB", "File, MB", "Cosine"]
    return table(header, rows, labels=2)


def report(results: Sequence[Result]) -> str:
    parts = [f"- Times and speeds are for threads={' / '.join(map(str, results[0].figures))}"]
    if _INT16 in results[0].file_bytes:
        parts += ["### The speed of int16", _int16_table(results)]
    if any(result.cosines for result in results):
        parts += ["### Eight and four bits", _narrow_table(results)]
    return "\n\n".join(parts)


def _draw_chart(results: Sequence[Result], path: Path) -> None:
    """One panel for each model that has every mode, at the lowest thread count."""
    from matplotlib.figure import Figure

    shown = [result for result in results if result.cosines] or results
    figure = Figure(figsize=(3.7 * len(shown), 3.4), layout="constrained")
    figure.supxlabel("Largest error, as a share of the largest output", fontsize="medium")
    figure.supylabel("Speed over rushlight's float32", fontsize="medium")
    for index, result in enumerate(shown, 1):
        axes = figure.add_subplot(1, len(shown), index, xscale="log", xlim=(1e-7, 30))
        for name in result.file_bytes:
            is_ours = name.startswith(OURS)
            if is_ours or not name.endswith("float32"):
                point, colour = (
                    (result.error(name), result.speed(name, [BASELINE])[0]),
                    "#d9480f" if is_ours else "#868e96",
                )
                axes.scatter(*point, color=colour)
                offset = {"xytext": (0, 6 if is_ours else -12), "textcoords": "offset points", "ha": "center"}
                axes.annotate(name.removeprefix(OURS), point, color=colour, fontsize="small", **offset)
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.set_title(result.model, loc="left", fontsize="medium", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    save_chart(figure, path)


def publish(results: Sequence[Result], figures: str, page: Path) -> None:
    chart = page.with_suffix(".svg")
    text = with_figures(page.read_text(), f"![Speed against error for each mode]({chart.name})\n\n{figures}")
    _draw_chart(results, chart)
    page.write_text(text)
