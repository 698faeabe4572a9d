"""A report as facts and tables of text, whatever it is shown on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.sdk.modules import Record


@dataclass(frozen=True)
class Column:
    heading: str
    key: str | Callable[[Record], Any]
    format: Callable[[Any], str] | None = None  # numbers have one, and text has none
    spare: int = 0  # a narrow terminal loses columns in the order of this, highest first, but none with 0

    def value(self, row: Record) -> Any:
        return row[self.key] if isinstance(self.key, str) else self.key(row)

    def text(self, row: Record) -> str:
        value = self.value(row)
        return "" if value is None else printable((self.format or str)(value))


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Record]
    ranked: bool = True  # the first rows matter most, so the rest may be left out

    def used_columns(self) -> list[Column]:
        return [column for column in self.columns if any(column.value(row) not in (None, "") for row in self.rows)]


@dataclass(frozen=True)
class Section:
    title: str
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()


def printable(text: str) -> str:
    """Spells out control and direction characters, with which a name could take over a terminal or a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
