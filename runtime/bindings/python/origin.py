"""What a module or a language model is loaded from."""

import operator
import os
import sys
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

from rushlight.errors import LoadError

from . import _native, files

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
Data = Source | Sequence[Source] | None


class Origin:
    """A program's open files, and the options of its load. A pickle has the files' bytes, and a copy shares them."""

    def __init__(
        self, program: Source, threads: int | None, data: Data, memory_limit: int | None, keeps_pages: bool = True
    ) -> None:
        # 0 stands for the default, which each host that gets a pickle works out for itself.
        self.threads = 0 if threads is None else min(count(threads, "threads", least=1), 2**16)
        self.memory_limit = sys.maxsize if memory_limit is None else count(memory_limit, "memory_limit", least=0)
        self.files = _native.Files(_source(program), _sources(data), self.threads, keeps_pages)

    def __reduce__(self) -> tuple[Any, ...]:
        *data, program = self.files.contents()
        return Origin, (program, self.threads or None, data, self.memory_limit)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _sources(data: Data) -> list[bytes | memoryview]:
    given: Any = data if isinstance(data, list | tuple) else [] if data is None else [data]
    return [_source(file) for file in given]


def _source(source: Source) -> bytes | memoryview:
    if isinstance(source, str | os.PathLike):
        return files.encoded(source, LoadError)
    try:
        view = memoryview(source)
    except TypeError:
        hint = "; pass its .buffer" if hasattr(source, "buffer") else ""
        raise LoadError(f"expected a path or bytes, got {type(source).__name__}{hint}") from None
    return view if view.c_contiguous else memoryview(view.tobytes())


def count(value: object, name: str, least: int) -> int:
    if isinstance(value, float) and value.is_integer():  # As in memory_limit=2e9.
        value = int(value)
    if not isinstance(value, SupportsIndex) or operator.index(value) < least:
        raise LoadError(f"expected {name} to be a whole number of at least {least}, got {value!r}")
    return min(operator.index(value), sys.maxsize)
