"""The float32 race's results: in full for a developer, and in short for the manual."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .engines import OURS, TITLES
from .inference import Result
from .measure import TOLERANCE
from .models import CALL_COST_MODEL
from .publish import OUR_COLOUR, megabytes, milliseconds, publish, save_chart, table
from .rounds import Ratio, mean_ratio

_COLOURS = {OURS: OUR_COLOUR, "executorch": "#d5dadf", "onnxruntime": "#a2aab2", "openvino": "#6c757d"}


def _peers(results: Sequence[Result]) -> list[str]:
    return [name for name in results[0].figures if name in TITLES and name != OURS]


def _by_threads(results: Sequence[Result]) -> dict[int, list[Result]]:
    """Those that count towards a mean."""
    groups: dict[int, list[Result]] = {}
    for result in results:
        if result.model != CALL_COST_MODEL:
            groups.setdefault(result.threads, []).append(result)
    return groups


def _means(results: Sequence[Result], ratios: Callable[[Result], list[Ratio]]) -> dict[int, list[Ratio]]:
    groups = _by_threads(results).items()
    return {threads: [*map(mean_ratio, zip(*map(ratios, group), strict=True))] for threads, group in groups}


def _over_fastest_peer(result: Result) -> Ratio:
    return result.speed(OURS, min(_peers([result]), key=lambda peer: result.figures[peer].seconds))


def _speed_table(results: Sequence[Result], peaks: Mapping[int, float]) -> str:
    rivals = [name for name in results[0].figures if name != OURS]
    targets = ["Fastest peer", "Halfway to the floor"] if _peers(results) else []

    def ratios(result: Result) -> list[Ratio]:
        speeds = [result.speed(OURS, rival) for rival in rivals]
        if not targets:
            return speeds
        fastest, floor = _over_fastest_peer(result), result.flops / peaks[result.threads] / result.figures[OURS].seconds
        return [*speeds, fastest, Ratio((fastest.value + floor) / 2, fastest.margin)]

    rows = [(r.model, r.threads, len(r.figures[OURS].round_seconds), ratios(r)) for r in results]
    means = [("geometric mean", threads, "", row) for threads, row in _means(results, ratios).items()]
    cells = [[*labels, *map(Ratio.with_margin, row)] for *labels, row in [*rows, *means]]
    return table(["Model", "Threads", "Rounds", *rivals, *targets], cells, labels=2)


def _memory_table(results: Sequence[Result], planned_bytes: Mapping[str, int]) -> str:
    rows = []
    for result in results:
        file, planned = result.file_bytes[OURS], planned_bytes[result.model]
        sizes = (file, planned, 1.5 * file + planned + 20e6, result.figures[OURS].growth_bytes)
        rows.append([result.model, result.threads, *map(megabytes, sizes)])
    return table(["Model", "Threads", "File, MB", "Activations, MB", "Budget, MB", "Growth, MB"], rows, labels=2)


def figures_table(results: Sequence[Result]) -> str:
    times, sizes = ["Latency, ms", "First result, ms", "GFLOP/s"], ["Peak, MB", "Growth, MB", "File, MB"]
    rows = [
        [
            result.model,
            result.threads,
            name,
            *map(milliseconds, (figures.seconds, figures.first_result_seconds)),
            f"{result.flops / figures.seconds / 1e9:.0f}",
            *map(megabytes, (figures.peak_bytes, figures.growth_bytes, result.file_bytes[name])),
            f"{result.errors[name]:.1e}",
        ]
        for result in results
        for name, figures in result.figures.items()
    ]
    return table(["Model", "Threads", "Engine", *times, *sizes, "Largest error"], rows, labels=3)


def wrong_outputs(results: Sequence[Result]) -> str:
    return "\n".join(
        f"{name} differs from eager PyTorch on {result.model} by {error:.1e} of the largest output"
        for result in results
        for name, error in result.errors.items()
        if error > TOLERANCE
    )


def report(results: Sequence[Result], peaks: Mapping[int, float], planned_bytes: Mapping[str, int]) -> str:
    rates = ", ".join(f"{peak / 1e9:.0f} GFLOP/s with threads={threads}" for threads, peak in peaks.items())
    parts = [
        "### All figures",
        figures_table(results),
        "### rushlight's memory",
        "The budget is 1.5 × the file, plus the planned activations, plus 20 MB.",
        _memory_table(results, planned_bytes),
        "### rushlight's speed as a multiple of each other's, with 95% confidence intervals",
        f"The floor is the time of a model's products at the peak of multiply-adds: {rates}.",
        _speed_table(results, peaks),
    ]
    return "\n\n".join(parts)


def manual_table(results: Sequence[Result]) -> str:
    peers, rows = _peers(results), []
    for result in results:
        ours, theirs = result.figures[OURS], [result.figures[peer] for peer in peers]
        first_result = min(figures.first_result_seconds for figures in theirs)
        growth = min(figures.growth_bytes for figures in theirs)
        rows.append(
            [
                result.model,
                result.threads,
                milliseconds(ours.seconds),
                *(result.speed(OURS, peer) for peer in peers),
                f"{milliseconds(ours.first_result_seconds)} ({milliseconds(first_result)})",
                f"{megabytes(ours.growth_bytes)} ({megabytes(growth)})",
            ]
        )
    header = ["Model", "Threads", "Latency, ms", *map(TITLES.__getitem__, peers), "First result, ms", "Memory, MB"]
    return table(header, rows, labels=2)


def readme_table(results: Sequence[Result]) -> str:
    peers = _peers(results)
    means = _means(results, lambda result: [*(result.speed(OURS, peer) for peer in peers), _over_fastest_peer(result)])
    header = ["Threads", *map(TITLES.__getitem__, peers), "The fastest on each model"]
    return table(header, [[threads, *row] for threads, row in means.items()], labels=1)


def _chart(results: Sequence[Result]) -> object:
    """A panel for each count of threads, and in it a group of bars for each model."""
    from matplotlib.figure import Figure

    groups, engines = _by_threads(results), [OURS, *_peers(results)]
    figure = Figure(figsize=(1.5 + 3.8 * len(groups), 1 + 0.7 * len(results) / len(groups)), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    height = 0.8 / len(engines)
    for axes, (threads, group) in zip(panels, groups.items(), strict=True):
        for index, engine in enumerate(engines):
            speeds = [result.speed(engine, OURS) for result in group]
            places = [row - 0.4 + (index + 0.5) * height for row in range(len(group))]
            margins = None if engine == OURS else [speed.value * speed.margin for speed in speeds]
            style = {"color": _COLOURS[engine], "label": TITLES[engine], "error_kw": {"linewidth": 0.8, "capsize": 1.5}}
            axes.barh(places, [speed.value for speed in speeds], height, xerr=margins, **style)
        axes.axvline(1, color=OUR_COLOUR, linewidth=0.6)
        axes.set_title(f"{threads} thread{'s' * (threads > 1)}", loc="left", fontsize="medium", fontweight="bold")
        axes.set_yticks(range(len(group)), [result.model for result in group])
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Speed, with rushlight's as 1. Longer is faster", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(engines), frameon=False)
    return figure


def publish_results(results: Sequence[Result], machine: str, page: Path, readme: Path) -> None:
    publish(
        page, save_chart(_chart(results), page, "Each engine's speed on each model"), manual_table(results), machine
    )
    publish(readme, readme_table(results))
