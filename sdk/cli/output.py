"""Delivers a command's report, files and exit status."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import typer

from rushlight.runtime import files
from rushlight.sdk.cli.messages import say
from rushlight.sdk.modules import Record
from rushlight.sdk.report.document import Section
from rushlight.sdk.report.sections import failed_budgets
from rushlight.sdk.report.terminal import print_json, print_sections


@dataclass(frozen=True)
class Output:
    json: bool
    top: int = 0

    def show(self, report: Record, layout: Callable[[Record], list[Section]], budgets: Sequence[Record] = ()) -> None:
        """Prints the report, and then fails if a budget did."""
        if self.json:
            print_json(report | {"budgets": budgets})
        else:
            print_sections(layout(report), top=self.top)
        failures = failed_budgets(budgets)
        for failure in failures:
            say(f"error: {failure}")
        if failures:
            raise typer.Exit(1)


def write(path: Path, *parts: bytes | memoryview) -> None:
    files.write((path, parts))
    say(f"wrote {path}")
