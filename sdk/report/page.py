"""The report as one web page that needs no other file and no network."""

import base64
import hashlib
import math
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from rushlight.sdk.analysis.overview import Overview
from rushlight.sdk.modules import Record
from rushlight.sdk.report import charts, sections
from rushlight.sdk.report import columns as c
from rushlight.sdk.report.document import Column, Section, Table, printable
from rushlight.sdk.units import format_bytes, format_milliseconds


def program_page(overview: Overview) -> bytes:
    size, profile = overview.size, overview.profile
    facts = [("Size", format_bytes(size["bytes"])), ("Planned memory", format_bytes(overview.memory["planned_bytes"]))]
    if profile:
        facts.append(("Latency", format_milliseconds(profile["latency_ms"])))
        facts += [c.inputs_fact(profile)] if "inputs" in profile else []
    columns = [
        c.MODULE,
        c.MODULE_TYPE,
        Column("Time", lambda row: row["time_ms"] if profile else None, format_milliseconds),
        c.GFLOPS,
        c.BYTES,
        Column("Largest tensor", "memory_bytes", format_bytes),
        c.SOURCE,
    ]
    tables = [
        Table("By module", columns, list(overview.modules().values())),
        *([sections.operator_table(profile)] if profile else []),
        *sections.size_tables(size),
    ]
    return _render(Section("", facts, tables), [overview])


def comparison_page(comparison: Record, overviews: Sequence[Overview]) -> bytes:
    [section] = sections.of_comparison(comparison)
    return _render(section, overviews)


def without_folders(text: str, paths: Sequence[Path]) -> str:
    """A page is for passing on, so it does not tell where its files were."""
    for path in sorted(paths, key=lambda path: -len(str(path))):
        text = text.replace(str(path), path.name)
    return text


def _names(overviews: Sequence[Overview]) -> list[str]:
    names = [Path(overview.size["path"]).name for overview in overviews]
    return names if len(set(names)) == len(names) else [f"{names[0]} ({side})" for side in "AB"]


def _render(section: Section, overviews: Sequence[Overview]) -> bytes:
    """The section's title gives way to the names of the programs."""
    names = _names(overviews)
    timelines: list[list[Record]] = [overview.profile["timeline"] if overview.profile else [] for overview in overviews]
    in_order = [*(row for rows in timelines for row in rows), *(row for o in overviews for row in o.size["contents"])]
    palette = charts.Palette(row["module"] for row in in_order)
    programs = [
        {
            "name": name,
            "why_not": overview.why_not,
            "planned": format_bytes(overview.memory["planned_bytes"]),
            "treemap": charts.size_treemap(overview.size, palette),
            "timeline": charts.timeline(timeline, palette),
            "memory": charts.memory_map(overview.memory, palette),
        }
        for name, overview, timeline in zip(names, overviews, timelines, strict=True)
    ]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"printable": printable, "percent": lambda share: f"{share:.3%}", "sort_key": _sort_key}
    script = _resource("page.js")
    page = environment.from_string(_resource("page.html")).render(
        title=" → ".join(names),
        section=section,
        programs=programs,
        palette=palette,
        style=_resource("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode()


def _sort_key(number: float | None) -> str:
    """As JavaScript's Number reads it."""
    return "-Infinity" if number is None else "Infinity" if number == math.inf else repr(number)


def _resource(name: str) -> str:
    return resources.files("rushlight.sdk.report").joinpath(name).read_text(encoding="utf-8")
