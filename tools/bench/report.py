"""The float32 race's results: in full for a developer, and in short for the manual."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from .engines import OURS, TITLES
from .inference import Result
from .measure import TOLERANCE
from .models import CALL_COST_MODEL
from .publish import OUR_COLOUR, megabytes, milliseconds, publish, save_chart, table
from .rounds import Ratio, mean_ratio, speed
from .varied_models import VARIED_MODELS

# With None for a peer that could not export the model.
_Row = list[Ratio | None]
_COLOURS = {OURS: OUR_COLOUR, "executorch": "#d5dadf", "onnxruntime": "#a2aab2", "openvino": "#6c757d"}


def _rivals(results: Sequence[Result]) -> list[str]:
    return [name for name in dict.fromkeys(name for result in results for name in result.figures) if name != OURS]


def _peers(results: Sequence[Result]) -> list[str]:
    return [name for name in _rivals(results) if name in TITLES]


def _by_threads(results: Sequence[Result]) -> dict[int, list[Result]]:
    """Those that count towards a mean."""
    groups: dict[int, list[Result]] = {}
    for result in results:
        if result.model != CALL_COST_MODEL:
            groups.setdefault(result.threads, []).append(result)
    return groups


def _means(results: Sequence[Result], ratios: Callable[[Result], _Row]) -> Iterator[tuple[str, int, _Row]]:
    """For each group of models and count of threads. A peer's mean is over the models that it could export."""
    for group, is_varied in (("first group", False), ("second group", True)):
        members = [result for result in results if (result.model in VARIED_MODELS) == is_varied]
        for threads, races in _by_threads(members).items():
            columns = [[ratio for ratio in column if ratio] for column in zip(*map(ratios, races), strict=True)]
            yield group, threads, [mean_ratio(column) if column else None for column in columns]


def _speeds(result: Result, rivals: Sequence[str]) -> _Row:
    return [result.speed(OURS, rival) if rival in result.figures else None for rival in rivals]


def _over_fastest_peer(result: Result) -> Ratio | None:
    fastest = min(_peers([result]), key=lambda peer: result.figures[peer].seconds, default=None)
    return result.speed(OURS, fastest) if fastest else None


def _over_floor(result: Result, peaks: Mapping[int, float]) -> Ratio:
    seconds = result.figures[OURS].round_seconds
    return speed(seconds, [result.flops / peaks[result.threads]] * len(seconds))


def _cells(row: _Row, show: Callable[[Ratio], str] = str) -> list[str]:
    return [show(ratio) if ratio else "–" for ratio in row]


def _with_omissions(figures: str, results: Sequence[Result]) -> str:
    pairs = dict.fromkeys((peer, r.model) for peer in _peers(results) for r in results if peer not in r.figures)
    notes = [
        f"{TITLES[peer]} fails to export `{model}` or takes too long, and is left out of that race."
        for peer, model in pairs
    ]
    return f"{figures}\n\n{' '.join(notes)}" if notes else figures


def _speed_table(results: Sequence[Result], peaks: Mapping[int, float]) -> str:
    rivals = _rivals(results)

    def ratios(result: Result) -> _Row:
        fastest, floor = _over_fastest_peer(result), _over_floor(result, peaks)
        halfway = fastest and Ratio((fastest.value + floor.value) / 2, fastest.margin)
        return [*_speeds(result, rivals), fastest, halfway, floor]

    rows = [(r.model, r.threads, len(r.figures[OURS].round_seconds), ratios(r)) for r in results]
    means = [(f"mean of the {group}", threads, "", row) for group, threads, row in _means(results, ratios)]
    cells = [[*labels, *_cells(row, Ratio.with_margin)] for *labels, row in [*rows, *means]]
    header = ["Model", "Threads", "Rounds", *rivals, "Fastest peer", "Halfway to the floor", "Floor"]
    return _with_omissions(table(header, cells, labels=2), results)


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
        f"The floor is the time of a model's products at the peak of multiply-adds: {rates}. "
        "Halfway to it is reached at 1.00×, and within 10% of it at 0.91×. Means are geometric.",
        _speed_table(results, peaks),
    ]
    return "\n\n".join(parts)


def manual_table(results: Sequence[Result], peaks: Mapping[int, float]) -> str:
    peers, rows = _peers(results), []
    for result in results:
        ours, theirs = result.figures[OURS], [result.figures[peer] for peer in _peers([result])]
        first_result = min(figures.first_result_seconds for figures in theirs)
        growth = min(figures.growth_bytes for figures in theirs)
        rows.append(
            [
                result.model,
                result.threads,
                milliseconds(ours.seconds),
                *_cells(_speeds(result, peers)),
                f"{_over_floor(result, peaks).value:.2f}×",
                f"{milliseconds(ours.first_result_seconds)} ({milliseconds(first_result)})",
                f"{megabytes(ours.growth_bytes)} ({megabytes(growth)})",
            ]
        )
    speeds = [*map(TITLES.__getitem__, peers), "Floor"]
    header = ["Model", "Threads", "Latency, ms", *speeds, "First result, ms", "Memory, MB"]
    return _with_omissions(table(header, rows, labels=2), results)


def readme_table(results: Sequence[Result]) -> str:
    peers = _peers(results)
    means = _means(results, lambda result: [*_speeds(result, peers), _over_fastest_peer(result)])
    header = ["Models", "Threads", *map(TITLES.__getitem__, peers), "The fastest on each model"]
    return table(header, [[group, threads, *_cells(row)] for group, threads, row in means], labels=2)


def _chart(results: Sequence[Result]) -> object:
    """A panel for each count of threads, and in it a group of bars for each model."""
    from matplotlib.figure import Figure

    groups, engines = _by_threads(results), [OURS, *_peers(results)]
    figure = Figure(figsize=(1.5 + 3.8 * len(groups), 1 + 0.7 * len(results) / len(groups)), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    height = 0.8 / len(engines)
    for axes, (threads, group) in zip(panels, groups.items(), strict=True):
        for index, engine in enumerate(engines):
            speeds = {row: result.speed(engine, OURS) for row, result in enumerate(group) if engine in result.figures}
            places = [row - 0.4 + (index + 0.5) * height for row in speeds]
            margins = None if engine == OURS else [ratio.value * ratio.margin for ratio in speeds.values()]
            style = {"color": _COLOURS[engine], "label": TITLES[engine], "error_kw": {"linewidth": 0.8, "capsize": 1.5}}
            axes.barh(places, [ratio.value for ratio in speeds.values()], height, xerr=margins, **style)
        axes.axvline(1, color=OUR_COLOUR, linewidth=0.6)
        axes.set_title(f"{threads} thread{'s' * (threads > 1)}", loc="left", fontsize="medium", fontweight="bold")
        axes.set_yticks(range(len(group)), [result.model for result in group])
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Speed, with rushlight's as 1. Longer is faster", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(engines), frameon=False)
    return figure


def publish_results(
    results: Sequence[Result], peaks: Mapping[int, float], machine: str, page: Path, readme: Path
) -> None:
    chart = save_chart(_chart(results), page, "Each engine's speed on each model")
    publish(page, chart, manual_table(results, peaks), machine)
    publish(readme, readme_table(results))
