"""Loads the files that are served."""

from collections.abc import Sequence
from pathlib import Path

from rushlight import tasks, text
from rushlight.errors import LoadError
from rushlight.runtime import files
from rushlight.tasks import record

Model = text.LanguageModel | tasks.Task


def load_models(paths: Sequence[Path], threads: int | None, cache_tokens: int | None) -> dict[str, Model]:
    """By their files' stems."""
    names = [path.stem for path in paths]
    for name in names:
        if names.count(name) > 1:
            raise LoadError(f"two files would both be the model {name}: rename one")
    return {path.stem: _load(path, threads, cache_tokens) for path in paths}


def _load(path: Path, threads: int | None, cache_tokens: int | None) -> Model:
    try:
        facts = files.read_program(path).read_metadata()
        data = beside if (beside := path.with_suffix(".ptd")).is_file() else None
        if not facts or all(entry.key != record.KEY for entry in facts.entries):
            return text.load(path, threads=threads, data=data, cache_tokens=cache_tokens)
        task = tasks.load(path, threads=threads, data=data)
        if task.task == "classify":
            raise LoadError("the protocol has no route for a classifier")
        return task
    except LoadError as error:
        raise LoadError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
