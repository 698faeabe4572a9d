"""Prints reports as tables or as JSON."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.padding import Padding

from rushlight.sdk.report.document import Section, Table, printable

_PIPE_WIDTH = 10_000  # so that a row stays on one line, for grep
_MARGIN = (0, 0, 0, 2)


def print_sections(sections: Sequence[Section], *, top: int) -> None:
    """Ranked tables are cut to `top` rows, unless that is 0."""
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    for number, section in enumerate(sections):
        console.line(min(number, 1))
        console.print(printable(section.title), style="bold")
        facts = rich_table.Table.grid(padding=(0, 2))
        facts.add_column(style="dim", overflow="fold")
        facts.add_column(overflow="fold")
        for fact in section.facts:
            facts.add_row(*map(printable, fact))
        _print_indented(console, facts)
        for table in section.tables:
            if table.rows:
                _print_table(console, table, top if table.ranked and top else len(table.rows))


def _print_table(console: Console, table: Table, count: int) -> None:
    columns = table.used_columns()
    shown = rich_table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim", padding=(0, 1, 0, 0)
    )
    for column in columns:
        number = column.format is not None
        shown.add_column(column.heading, justify="right" if number else "left", no_wrap=number, overflow="fold")
    for row in table.rows[:count]:
        shown.add_row(*(column.text(row) for column in columns))
    console.line()
    console.print(f"  {table.title}", style="bold")
    _print_indented(console, shown)
    if len(table.rows) > count:
        console.print(f"  and {len(table.rows) - count} more (--top 0 shows all)", style="dim")


def _print_indented(console: Console, table: rich_table.Table) -> None:
    console.print(Padding(table, _MARGIN, expand=False))


def print_json(report: object) -> None:
    print(json.dumps(_plain(report), indent=1, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so they become strings."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
