"""The table and the chart of docs/quantization.md. Speeds are ratios within a race, since times stand elsewhere."""

from collections.abc import Mapping, Sequence

from ..engines import OURS
from ..inference import Result
from ..publish import OUR_COLOUR, table
from .variants import FLOAT32

# By model, and then by variant.
Cosines = Mapping[str, Mapping[str, float]]
_MARKERS = {"executorch": "x", "onnxruntime": "+", "openvino": "^"}


def speed_table(results: Sequence[Result], cosines: Cosines) -> str:
    rows = []
    for model in cosines:
        races = [result for result in results if result.model == model]
        sizes = races[0].file_bytes
        rows += [
            [
                model,
                name,
                *(race.speed(name, FLOAT32) for race in races),
                f"{sizes[name] / sizes[FLOAT32]:.2f}",
                f"{max(race.errors[name] for race in races):.1e}",
                f"{cosines[model][name]:.4f}" if name in cosines[model] else "",
            ]
            for name in sizes
            if name != FLOAT32
        ]
    speeds = dict.fromkeys(f"Speed, {result.threads} thread{'s' * (result.threads > 1)}" for result in results)
    return table(["Model", "Variant", *speeds, "File", "Error", "Cosine"], rows, labels=2)


def chart(results: Sequence[Result], cosines: Cosines) -> object:
    """One panel for each model that has narrow modes, at the first count of threads."""
    from matplotlib.figure import Figure

    first = [result for result in results if result.threads == results[0].threads]
    shown = [result for result in first if cosines[result.model]] or first
    figure = Figure(figsize=(3.7 * len(shown), 3.4), layout="constrained")
    figure.supxlabel("Largest error, as a share of the largest output", fontsize="medium")
    figure.supylabel("Speed over rushlight's float32", fontsize="medium")
    keys = {}
    for index, result in enumerate(shown, 1):
        axes = figure.add_subplot(1, len(shown), index, xscale="log", xlim=(1e-7, 30))
        for name, error in result.errors.items():
            point, engine = (error, result.speed(name, FLOAT32).value), name.split()[0]
            if engine == OURS:
                keys[OURS] = axes.scatter(*point, color=OUR_COLOUR)
                offset = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
                axes.annotate(name.split()[1], point, color=OUR_COLOUR, fontsize="small", **offset)
            else:  # The peers' points lie too close together for labels.
                keys[name] = axes.scatter(*point, color="#6c757d", marker=_MARKERS.get(engine))
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.set_title(result.model, loc="left", fontsize="medium", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure
