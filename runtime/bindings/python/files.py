"""Tells, checks and replaces files, by the runtime's own rules."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from rushlight.errors import Error, LoadError
from rushlight.schema import container
from rushlight.schema.container import Source

from . import _native

AnyPath = str | os.PathLike[str]


class Kind(NamedTuple):
    """As in runtime/loader/file_kind.h and replaceable.h."""

    id: str
    name: str
    advice: str = ""


PROGRAM = Kind("pte", "a .pte file")
WEIGHTS = Kind("weights", "a .ptd file of a program's weights")


def kind_of(start: bytes | memoryview) -> Kind:
    return Kind(*_native.kind_of_file(memoryview(start)))


def checked(source: Source, expected: Kind) -> memoryview:
    """The bytes of a file, unless it is of another known kind, or does not match its checksum."""
    view = container.view_of(source)
    if (kind := kind_of(view)).id not in ("", expected.id):
        raise LoadError(f"not {expected.name}: it is {kind.name}{kind.advice}")
    if kind.id in ("pte", "ptd"):
        # A report on a large file should not hold it in memory.
        _native.verify_checksum(view, lambda: container.release_pages(view))
    return view


def read_program(source: Source) -> container.ProgramFile:
    return container.read_program(checked(source, PROGRAM))


def read_data(source: Source) -> container.DataFile:
    return container.read_data(checked(source, Kind("ptd", "a .ptd file")))


def check_replaceable(path: AnyPath, own: Kind, suffix: str = "") -> None:
    _native.check_replaceable(encoded(path), own.id, own.name, suffix)


def write(*files: tuple[AnyPath, Iterable[bytes | memoryview]]) -> None:
    """Each is a path and its chunks. runtime/platform/replace_file.h says what is promised."""
    _native.write_files([(encoded(path), tuple(map(memoryview, chunks))) for path, chunks in files])


def encoded(path: object, error: type[Error] = Error) -> bytes:
    """A path as C++ takes it."""
    if not isinstance(path, str | os.PathLike):
        raise error(f"expected a path, got {path!r:.80}")
    if b"\0" in os.fsencode(path):
        raise error(f"a path cannot hold a null character, got {path!r}")
    return os.fsencode(path)
