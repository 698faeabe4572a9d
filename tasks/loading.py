"""Opens a task's file."""

from rushlight import runtime
from rushlight.errors import LoadError
from rushlight.runtime.module import Data, Source
from rushlight.tasks.record import read_fields
from rushlight.tasks.task import Task


def load(
    path_or_bytes: Source, *, threads: int | None = None, data: Data = None, memory_limit: int | None = None
) -> Task:
    """Loads a file that `rushlight.tasks.export` or `rushlight export` made. The arguments are `rushlight.load`'s."""
    module = runtime.load(path_or_bytes, threads=threads, data=data, memory_limit=memory_limit)
    fields = read_fields(module.metadata)
    raise LoadError(f"this rushlight can't run the task {fields['task']}")
