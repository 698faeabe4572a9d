"""Delivers a command's report, files and exit status."""

import contextlib
import mmap
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

from rushlight.errors import Error
from rushlight.runtime import files
from rushlight.schema.container import release_pages
from rushlight.sdk.cli.messages import say
from rushlight.sdk.modules import Record
from rushlight.sdk.report.document import Section
from rushlight.sdk.report.sections import failed_budgets
from rushlight.sdk.report.terminal import print_json, print_sections

_SECONDS_BETWEEN_RELEASES = 0.005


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


@contextlib.contextmanager
def writing_rows(path: Path, shape: tuple[int, ...]) -> Iterator[Callable[[NDArray[np.float32]], object]]:
    """Gives a function that appends to a .npy array. The rows wait in a file with no name, until all are there."""
    try:
        # Beside the target, since the folder for temporary files may be in memory.
        with tempfile.TemporaryFile(dir=path.resolve().parent) as spool:
            np.lib.format.write_array_header_1_0(spool, {"descr": "<f4", "fortran_order": False, "shape": shape})
            yield lambda rows: spool.write(rows.astype("<f4").tobytes())
            spool.flush()
            _write_mapped(path, memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _write_mapped(path: Path, mapping: memoryview) -> None:
    """The pages that have been copied would otherwise count as this process's memory."""
    is_done = threading.Event()

    def release() -> None:
        while not is_done.wait(_SECONDS_BETWEEN_RELEASES):
            release_pages(mapping)

    threading.Thread(target=release).start()
    try:
        write(path, mapping)
    finally:
        is_done.set()
