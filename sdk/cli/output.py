"""Delivers a command's report, files and exit status."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import typer

from rushlight.errors import Error
from rushlight.schema.writing import write_file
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


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Before the work: each file to write must have a folder, and be no other file that the command names."""
    taken = {os.path.realpath(source) for source in sources if source}
    for target in filter(None, targets):
        real = os.path.realpath(target)
        if real in taken:
            raise Error(f"cannot write {target}: the command also uses that file for something else")
        if not Path(real).parent.is_dir():
            raise Error(f"cannot write {target}: there is no folder {target.parent}")
        taken.add(real)


def write(path: Path, content: bytes | memoryview) -> None:
    write_file(path, [content])
    say(f"wrote {path}")
