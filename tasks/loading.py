"""Opens a task's file."""

from rushlight import runtime
from rushlight.runtime.module import Data, Source
from rushlight.tasks.images import ImageClassifier
from rushlight.tasks.record import read_fields, reading
from rushlight.tasks.speech.transcriber import Transcriber
from rushlight.tasks.task import Task
from rushlight.tasks.texts import Embedder, Ranker, TextClassifier

_KINDS = {kind.task: kind for kind in (Embedder, Ranker, TextClassifier, Transcriber)}


def load(
    path_or_bytes: Source, *, threads: int | None = None, data: Data = None, memory_limit: int | None = None
) -> Task:
    """Loads a file that `rushlight.tasks.export` or `rushlight export` made. The arguments are `rushlight.load`'s."""
    module = runtime.load(path_or_bytes, threads=threads, data=data, memory_limit=memory_limit)
    fields = read_fields(module.metadata)
    with reading():
        return (ImageClassifier if "geometry" in fields else _KINDS[fields["task"]])(module, fields)
