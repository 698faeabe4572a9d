"""Prints reports as tables or as JSON."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

from rich import box
from rich import table as rich_table
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.padding import Padding

from rushlight.sdk.modules import Record
from rushlight.sdk.report.document import Column, Section, Table, printable

_PIPE_WIDTH = 10_000  # so that a row stays on one line, for grep
_GAP = 2


def print_sections(sections: Sequence[Section], *, top: int) -> None:
    """Ranked tables are cut to `top` rows, unless that is 0."""
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        for number, section in enumerate(sections):
            console.line(min(number, 1))
            _print_section(console, section, top)
    for line in capture.get().splitlines():
        print(line.rstrip())


def _print_section(console: Console, section: Section, top: int) -> None:
    console.print(printable(section.title), style="bold")
    facts = rich_table.Table.grid(padding=(0, _GAP))
    facts.add_column(style="dim", overflow="fold")
    facts.add_column(overflow="fold")
    for fact in section.facts:
        facts.add_row(*map(printable, fact))
    _print_indented(console, facts)
    for table in section.tables:
        if table.rows:
            _print_table(console, table, top if table.ranked and top else len(table.rows))


def _print_table(console: Console, table: Table, count: int) -> None:
    shown = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0))
    columns = _fitted(table.used_columns(), table.rows[:count], console.width)
    for column, _ in columns:
        number = column.format is not None
        justify: JustifyMethod = "right" if number else "left"
        shown.add_column(column.heading, header_style="dim", justify=justify, no_wrap=number, overflow="fold")
    for row in zip(*(cells for _, cells in columns), strict=True):
        shown.add_row(*row)
    console.line()
    console.print(f"  {table.title}", style="bold")
    _print_indented(console, shown)
    if len(table.rows) > count:
        console.print(f"  and {len(table.rows) - count} more (--top 0 shows all)", style="dim")


def _fitted(columns: Sequence[Column], rows: Sequence[Record], width: int) -> list[tuple[Column, list[str]]]:
    """The columns that fit without wrapping names, each with its cells."""
    kept = [(column, [column.text(row) for row in rows]) for column in columns]
    for spare in sorted((column for column in columns if column.spare), key=lambda column: -column.spare):
        if sum(_GAP + max(map(cell_len, [column.heading, *cells])) for column, cells in kept) > width:
            kept = [(column, cells) for column, cells in kept if column is not spare]
    return kept


def _print_indented(console: Console, table: rich_table.Table) -> None:
    console.print(Padding(table, (0, 0, 0, _GAP), expand=False))


def print_json(report: object) -> None:
    print(json.dumps(_plain(report), indent=1, allow_nan=False))


def json_line(report: object) -> str:
    return json.dumps(_plain(report), allow_nan=False)


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so they become strings."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
