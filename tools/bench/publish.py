"""Writes a benchmark's results into its page of the manual, and draws the main one's chart."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .engines import OURS
from .report import Result

_START, _END = "<!-- tools/dev bench --publish writes from here -->", "<!-- to here -->"
_COLOURS = {OURS: "#d9480f", "executorch": "#ced4da", "onnxruntime": "#868e96", "openvino": "#495057"}


def with_figures(page: str, figures: str) -> str:
    before, start, rest = page.partition(_START)
    _, end, after = rest.partition(_END)
    if not end:
        raise ValueError(f"the page must hold the lines {_START} and {_END}")
    return f"{before}{start}\n\n{figures}\n\n{end}{after}"


def add_publish_option(parser: argparse.ArgumentParser, page: Path) -> None:
    parser.add_argument("--publish", action="store_const", const=page, help=f"write the table into {page}")


def publish_table(figures: str, page: Path | None) -> None:
    print(figures)
    if page is not None:
        page.write_text(with_figures(page.read_text(), figures))


def draw_chart(results: Sequence[Result], path: Path) -> None:
    """One panel for each model, at the highest thread count."""
    from matplotlib.figure import Figure

    threads = max(result.threads for result in results)
    shown = [result for result in results if result.threads == threads]
    columns = min(3, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(3.4 * columns, 0.4 + 1.5 * rows), layout="constrained")
    figure.suptitle(f"Latency in ms with threads={threads}; the dashed line is the floor", fontsize="medium")
    for index, result in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, index)
        latencies = [figures.latency_seconds * 1e3 for figures in result.figures.values()]
        bars = axes.barh(list(result.figures), latencies, color=[_COLOURS[engine] for engine in result.figures])
        axes.bar_label(bars, fmt=lambda value: f"{value:.0f}" if value >= 100 else f"{value:.3g}", padding=3)
        axes.axvline(result.floor_seconds * 1e3, color="black", linestyle="--", linewidth=0.8)
        axes.set_title(result.model, loc="left", fontsize="medium", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.3 * max(latencies)))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    save_chart(figure, path)


def save_chart(figure: Any, path: Path) -> None:
    import matplotlib

    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})


def publish(results: Sequence[Result], figures: str, page: Path) -> None:
    chart = page.with_suffix(".svg")
    text = with_figures(page.read_text(), f"![Each engine's latency on each model]({chart.name})\n\n{figures}")
    draw_chart(results, chart)
    page.write_text(text)
