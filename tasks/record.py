"""What a task's file says of itself: a JSON object among the strings of its metadata."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from rushlight.errors import LoadError
from rushlight.text import record as text_record

KEY = "rushlight.task"
# What the file of each task is for.
PURPOSES = {
    "embed": "embedding texts",
    "rank": "ranking documents",
    "classify": "classifying",
    "transcribe": "transcribing speech",
}


def to_metadata(task: str, **fields: Any) -> dict[str, str]:
    return {KEY: json.dumps({"task": task, **fields})}


def read_fields(metadata: Mapping[str, str]) -> dict[str, Any]:
    """Its "task" is one of `PURPOSES`. The other fields are for that task to check, under `reading`."""
    if KEY not in metadata:
        if text_record.KEY in metadata:
            raise LoadError("the file is a language model: use rushlight.text.load, or `rushlight generate`")
        raise LoadError("the file takes tensors and has no task: make one with `rushlight export NAME_OR_FOLDER`")
    with reading():
        fields = dict(json.loads(metadata[KEY]))
        if fields["task"] not in PURPOSES:
            raise LoadError(f"the file is for the task {fields['task']!r:.80}, which needs a newer rushlight")
    return fields


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Blames the file for a field that is missing, or of the wrong kind."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise LoadError(f"the file's {KEY} entry is damaged: {error!r:.200}") from None
