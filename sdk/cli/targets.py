"""Checks the files that a command is to write. Each may replace only a file of its own kind."""

import contextlib
import os
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import typer

from rushlight.errors import Error, LoadError
from rushlight.runtime import files
from rushlight.schema.container import start_of, view_of
from rushlight.sdk.inspector.dump import read_dump


class Kind(NamedTuple):
    name: str
    includes: Callable[[Path], bool] | None = None  # For a kind that the runtime has no `id` for.
    id: str = "a command's output"


def archive_members(path: Path) -> list[str]:
    """The names in a zip archive, without their folders. Any other file has none."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.rpartition("/")[2] for name in archive.namelist()]
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return []


def _holds_only_arrays(path: Path) -> bool:
    return {Path(name).suffix for name in archive_members(path)} == {".npy"}


PROGRAM = Kind(files.PROGRAM.name, id=files.PROGRAM.id)
WEIGHTS = Kind(files.WEIGHTS.name, id=files.WEIGHTS.id)
ETDUMP = Kind("an ETDump", id="etdump")
# Every release's page has had this head.
_REPORT_HEAD = r'\s*<!doctype html>\n<html lang="en">\n<head>\n(<meta .*\n)+<title>.* · rushlight</title>'.encode()
HTML = Kind("a report of rushlight's", lambda path: bool(re.match(_REPORT_HEAD, view_of(path))))
NPY = Kind("a .npy array", id="npy")
NPZ = Kind("a .npz archive", _holds_only_arrays)
PERFETTO = Kind("a trace for Perfetto", lambda path: bool(re.match(rb'\s*\{\s*"traceEvents"', view_of(path))))


# A buffer's bytes can be anything. Readers go by the ETDump's offsets, so they never reach this.
BUFFER_END = b"\nrushlight debug buffer\n"


def debug_buffer_of(etdump: Path | None) -> Kind:
    """One without our ending, such as a `Trace`'s, is known only by the ETDump that was written with it."""

    def includes(path: Path) -> bool:
        content = view_of(path)
        if content[-len(BUFFER_END) :] == BUFFER_END:
            return True
        return etdump is not None and read_dump(view_of(etdump)).buffer_bytes == len(content)

    return Kind("a debug buffer", includes)


def arrays_named(path: Path) -> Kind:
    kind = {".npy": NPY, ".npz": NPZ}.get(path.suffix.lower())
    if kind is None:
        raise typer.BadParameter(f"expected a name that ends in .npz or .npy, got {path}", param_hint="'--output'")
    return kind


def check(targets: Iterable[tuple[Path | None, Kind]], sources: Iterable[Path]) -> None:
    """Before the work: each target must also have a folder, and be no other file that the command names."""
    taken = {os.path.realpath(source) for source in sources}
    for target, kind in targets:
        if target is None:
            continue
        real = Path(os.path.realpath(target))
        if str(real) in taken:
            raise Error(f"cannot write {target}: the command also uses that file for something else")
        if not real.parent.is_dir():
            raise Error(f"cannot write {target}: there is no folder {target.parent}")
        if real.exists():
            _check_replaceable(target, kind)
        taken.add(str(real))


def _check_replaceable(target: Path, kind: Kind) -> None:
    if not target.is_file():
        raise Error(f"cannot write {target}: it is not a regular file")
    start_of(target)  # What can't be read can't be told.
    with contextlib.suppress(LoadError):
        if kind.includes and kind.includes(target):
            return
    files.check_replaceable(target, files.Kind(kind.id, kind.name))
