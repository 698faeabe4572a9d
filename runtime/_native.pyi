"""The C++ runtime, as runtime/python binds it."""

from typing import Any

class Instance:
    def methods(self) -> list[dict[str, Any]]:
        """The fields of a `Method`, for each."""
    def metadata(self) -> dict[str, str]: ...
    def reset(self) -> None: ...
    def seed(self, number: int, /) -> None: ...
    def snapshot(self) -> bytes: ...
    def restore(self, saved: bytes, /) -> None: ...
    def spawn(self) -> Instance: ...

class ETDumpWriter:
    def __init__(self, detail: int, buffer_limit: int, /) -> None: ...
    def tracer(self) -> object:
        """A capsule for a run, which must not outlast the writer."""
    def etdump(self) -> bytes: ...
    def debug_buffer(self) -> bytes: ...

def load(
    program: bytes | memoryview, data: bytes | memoryview | None, threads: int, memory_limit: int, only_check: bool, /
) -> Instance:
    """`bytes` are a path, and a `memoryview` is a file's content. 0 threads is the default number."""

def operators() -> dict[str, tuple[str, list[str]]]:
    """Each operator's signature, in the letters of runtime/core/kernel.h, and its dtypes."""

def call(name: str, arguments: tuple[object, ...], threads: int, seed: int, /) -> list[Any]:
    """Takes lists as tuples, and a dtype for each output. Returns the arguments that were written."""
