"""The page's charts. Each is a set of coloured boxes, placed in fractions of its frame."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rushlight.sdk.analysis.timeline import nest
from rushlight.sdk.modules import Record, lineage, module_label
from rushlight.sdk.report.columns import tensor_type
from rushlight.sdk.report.document import printable
from rushlight.sdk.report.treemap import Leaf, Rectangle, lay_out
from rushlight.sdk.units import format_bytes, format_milliseconds, format_share

_COLOURS = 8  # as in page.css, which has grey as number 0
_MOST_BOXES = 4000  # the rest are too small to see
_TREEMAP_ASPECT = 1.5


class Box(NamedTuple):
    place: Rectangle
    colour: int
    label: str
    amount: str
    details: Sequence[str | None]
    is_container: bool = False

    @property
    def tooltip(self) -> str:
        return "\n".join(printable(line) for line in (self.label, self.amount, *self.details) if line)


class Chart(NamedTuple):
    boxes: list[Box]
    ticks: Sequence[tuple[float, str]] = ()  # along the bottom
    rows: int = 0


class Palette:
    """Gives a module the same colour in every chart: that of its ancestor among a few chosen to divide the model."""

    def __init__(self, modules: Iterable[str | None]) -> None:
        lineages = [lineage(module) for module in dict.fromkeys(modules) if module]
        depths = [0] * len(lineages)
        while True:
            groups = [line[depth] for line, depth in zip(lineages, depths, strict=True)]
            divisible = Counter(group for group, line in zip(groups, lineages, strict=True) if group != line[-1])
            largest, count = (divisible.most_common(1) or [(None, 0)])[0]
            if count <= max(1, len(lineages) // 3):
                break
            depths = [d + (g == largest != line[-1]) for g, line, d in zip(groups, lineages, depths, strict=True)]
        self._colours = dict(zip(dict.fromkeys(groups), itertools.cycle(range(1, _COLOURS + 1))))
        self._spare = itertools.cycle(range(1, _COLOURS + 1))

    def of(self, module: str | None, otherwise: str | None = None) -> int:
        """A program that names no modules is coloured by `otherwise`."""
        if module is None and otherwise:
            key = f" {otherwise}"
            return self._colours.get(key) or self._colours.setdefault(key, next(self._spare))
        return next((self._colours[name] for name in reversed(lineage(module)) if name in self._colours), 0)


def size_treemap(size: Record, palette: Palette) -> Chart:
    """The whole file: what it stores by module, and its tables and padding."""
    overhead = [row for row in size["kinds"] if row["kind"] in ("tables", "record", "padding")]
    leaves = [Leaf(("", "overhead"), row["bytes"], (row["kind"], 0, row)) for row in overhead]
    for row in size["contents"]:
        path = tuple(filter(None, lineage(row["module"])))
        leaves.append(Leaf(path, row["bytes"], (row["name"], palette.of(row["module"], row["dtype"]), row)))
    boxes = []
    for (name, colour, row), (x, y, width, height) in lay_out(leaves, Rectangle(0, 0, _TREEMAP_ASPECT, 1)):
        amount = f"{format_bytes(row['bytes'])}, {format_share(row['bytes'] / size['bytes'])}"
        details = [tensor_type(row), *_origin(row)] if "dtype" in row else []
        boxes.append(
            Box(Rectangle(x / _TREEMAP_ASPECT, y, width / _TREEMAP_ASPECT, height), colour, name, amount, details)
        )
    return Chart(_visible(boxes))


def timeline(records: Sequence[Record], palette: Palette) -> Chart:
    spans = nest(records)
    total = max((span.end_ms for span in spans), default=0) or 1
    rows = max((span.depth for span in spans), default=0) + 1
    boxes = []
    for span in spans:
        time = span.end_ms - span.start_ms
        place = Rectangle(span.start_ms / total, span.depth / rows, time / total, 1 / rows)
        amount = f"{format_milliseconds(time)}, {format_share(time / total)}"
        if span.instruction:
            label, details = span.name.rpartition("::")[2], _origin(span.instruction)
        else:
            label, details = _last_name(span.name), [span.name]
        boxes.append(Box(place, palette.of(span.module, span.name), label, amount, details, not span.instruction))
    return Chart(_visible(boxes), _ticks(total, format_milliseconds), rows)


def memory_map(memory: Record, palette: Palette) -> Chart:
    """Instructions run to the right and addresses upwards, with the arenas stacked."""
    bases = dict(enumerate(itertools.accumulate(memory["arenas"], initial=0), 1))
    total, steps = max(1, memory["planned_bytes"]), max(1, memory["instructions"])
    boxes = []
    for row in memory["tensors"]:
        top = (bases.get(row["arena"], 0) + row["offset"] + row["bytes"]) / total
        place = Rectangle(row["first"] / steps, 1 - top, (row["last"] + 1 - row["first"]) / steps, row["bytes"] / total)
        label = row["module"] or row["operator"] or "input or state"
        details = [tensor_type(row), f"instructions {row['first']} to {row['last']}", row["operator"], *_origin(row)]
        colour = palette.of(row["module"], row["operator"])
        boxes.append(Box(place, colour, label, format_bytes(row["bytes"]), details))
    return Chart(_visible(boxes), _ticks(steps, "{:.0f}".format, least_step=1))


def _last_name(module: str) -> str:
    """Such as "attention" or "layer.3": the spans above it give the rest."""
    names = module.split(".")
    return ".".join(names[-2:] if names[-1].isdigit() else names[-1:])


def _origin(row: Record) -> list[str | None]:
    if row["module"] is None:
        return []
    return [f"{module_label(row['module'])} {row['module_type'] or ''}".strip(), row["source"]]


def _visible(boxes: list[Box]) -> list[Box]:
    return sorted(boxes, key=lambda box: -box.place.width * box.place.height)[:_MOST_BOXES]


def _ticks(total: float, format: Callable[[float], str], least_step: float = 0) -> list[tuple[float, str]]:
    """At round numbers."""
    if total <= 0:
        return []
    power = 10.0 ** math.floor(math.log10(total / 6))
    step = max(least_step, next(power * factor for factor in (1, 2, 5, 10) if total / (power * factor) <= 8))
    return [(n * step / total, format(n * step) if n else "0") for n in range(math.ceil(0.93 * total / step))]
