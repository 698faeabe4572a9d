"""The C++ runtime, as runtime/python binds it."""

from typing import Any

class Instance:
    def methods(self) -> list[dict[str, Any]]:
        """The fields of a `Method`, for each."""
    def metadata(self) -> dict[str, str]: ...
    def reset(self) -> None: ...
    def snapshot(self) -> bytes: ...
    def restore(self, saved: bytes, /) -> None: ...
    def spawn(self) -> Instance: ...

def load(program: bytes | memoryview, data: bytes | memoryview | None, threads: int, memory_limit: int, /) -> Instance:
    """`bytes` are a path, and a `memoryview` is a file's content. 0 threads is the default number."""

def operators() -> dict[str, tuple[str, list[str]]]:
    """Each operator's signature, in the letters of runtime/core/kernel.h, and its dtypes."""

def call(name: str, arguments: tuple[object, ...], /) -> list[Any]:
    """Takes lists as tuples, and a dtype for each output. Returns the arguments that were written."""
