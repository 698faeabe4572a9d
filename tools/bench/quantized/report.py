"""The tables and the chart of quantized models. Speeds are ratios within a race, since times stand elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..engines import OURS
from ..inference import Result, pairs_among
from ..publish import OUR_COLOUR, table
from ..rounds import Ratio, mean_ratio
from .judge import Error
from .variants import FLOAT32, MAX_ERROR, int8_of

# By model, and then by variant.
Errors = Mapping[str, Mapping[str, Error]]
_MARKERS = {"executorch": "x", "onnxruntime": "+", "openvino": "^"}
_CHARTS_IN_A_ROW = 3


@dataclass(frozen=True)
class _Contest:
    """One of our modes against the fastest of some rivals."""

    title: str
    # Our mode, for a model.
    mode: Callable[[str], str]
    # Of a variant's name and its error.
    is_rival: Callable[[str, Error], bool]


def _is_peer(name: str, mode: str) -> bool:
    return name.split()[0] in _MARKERS and name.split()[1] == mode


_CONTESTS = [
    _Contest("int8 against the fastest peer's int8", int8_of, lambda name, _: _is_peer(name, "int8")),
    _Contest("int16 against the fastest peer's float32", lambda _: "int16", lambda name, _: _is_peer(name, "float32")),
    _Contest(
        f'"auto" at {MAX_ERROR} against our fastest single mode that is within it',
        lambda _: "auto",
        lambda name, error: name.startswith(OURS) and error.overall <= MAX_ERROR,
    ),
]


def pairs(model: str, names: list[str]) -> list[tuple[str, str]]:
    """The ratios that a race should know: a peer's int8 counts against ours, and the rest as in any race."""
    return [(f"{OURS} {int8_of(model)}" if _is_peer(b, "int8") else a, b) for a, b in pairs_among(names)]


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def _percent(share: float) -> str:
    return f"{share:.{1 if share >= 0.01 else 2 if share >= 0.001 else 3}%}"


def _by_model(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {result.model: [each for each in results if each.model == result.model] for result in results}


def error_table(errors: Errors) -> str:
    rows = [
        [model, name, _percent(error.overall), _percent(error.worst)]
        for model in errors
        for name, error in errors[model].items()
    ]
    return table(["Model", "Variant", "Error", "Worst"], rows, labels=2)


def speed_table(results: Sequence[Result], errors: Errors) -> str:
    rows = [
        [
            model,
            name,
            *(race.speed(name, FLOAT32) for race in races),
            f"{races[0].file_bytes[name] / races[0].file_bytes[FLOAT32]:.2f}",
            _percent(error.overall),
            _percent(error.worst),
        ]
        for model, races in _by_model(results).items()
        for name, error in errors[model].items()
    ]
    speeds = dict.fromkeys(f"Speed, {_threads(result.threads)}" for result in results)
    return table(["Model", "Variant", *speeds, "File", "Error", "Worst"], rows, labels=2)


def mode_table(results: Sequence[Result]) -> str:
    """Our modes' speeds over our float32, with a column for each mode."""
    names = dict.fromkeys(name for r in results for name in r.figures if name.startswith(OURS) and name != FLOAT32)
    rows = [
        [r.model, r.threads, *(r.speed(name, FLOAT32) if name in r.figures else "" for name in names)] for r in results
    ]
    return table(["Model", "Threads", *(f"{name.split()[1]} over float32" for name in names)], rows, labels=2)


def _contest_rows(contest: _Contest, results: Sequence[Result], errors: Errors) -> list[list[object]]:
    rows: list[list[object]] = []
    speeds: dict[int, list[Ratio]] = {}
    for result in results:
        ours, judged = f"{OURS} {contest.mode(result.model)}", {FLOAT32: Error(0, 0), **errors[result.model]}
        rivals = [name for name in judged if name != ours and contest.is_rival(name, judged[name])]
        if ours in judged and rivals:
            _, rival = min((result.figures[name].seconds, name) for name in rivals)
            speeds.setdefault(result.threads, []).append(result.speed(ours, rival))
            losses = (_percent(judged[name].overall) for name in (ours, rival))
            rows.append([result.model, result.threads, rival, result.speed(ours, rival), *losses])
    return rows + [["geometric mean", threads, "", mean_ratio(each), "", ""] for threads, each in speeds.items()]


def contests(results: Sequence[Result], errors: Errors) -> list[str]:
    """A table for each contest that had both sides in the races."""
    header = ["Model", "Threads", "Rival", "Our speed", "Our error", "Its error"]
    found = ((contest.title, _contest_rows(contest, results, errors)) for contest in _CONTESTS)
    return [f"**{title}**\n\n{table(header, rows, labels=3)}" for title, rows in found if rows]


def chart(results: Sequence[Result], errors: Errors) -> object:
    """One panel for each model, at the first count of threads."""
    from matplotlib.figure import Figure

    shown = [races[0] for races in _by_model(results).values()]
    columns, rows = min(len(shown), _CHARTS_IN_A_ROW), -(-len(shown) // _CHARTS_IN_A_ROW)
    figure = Figure(figsize=(3.7 * columns, 0.8 + 2.6 * rows), layout="constrained")
    figure.supxlabel("Error, as a share of the output's norm", fontsize="medium")
    figure.supylabel("Speed over rushlight's float32", fontsize="medium")
    keys = {}
    for index, result in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, index, xscale="log", xlim=(1e-5, 2))
        for name, error in errors[result.model].items():
            point, (engine, mode) = (error.overall, result.speed(name, FLOAT32).value), name.split()
            if engine == OURS:
                keys[OURS] = axes.scatter(*point, color=OUR_COLOUR)
                offset = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
                axes.annotate(mode, point, color=OUR_COLOUR, fontsize="small", **offset)
            elif mode != "float32":  # The peers' points lie too close together for labels.
                keys[name] = axes.scatter(*point, color="#6c757d", marker=_MARKERS[engine] if mode == "int8" else "s")
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.set_title(result.model, loc="left", fontsize="medium", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure
