"""Works out a model's task, and hands it to that task's exporter."""

import importlib.util
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rushlight.errors import ExportError
from rushlight.tasks.images import NO_PILLOW
from rushlight.tasks.record import PURPOSES
from rushlight.text.requirements import what_export_lacks

if TYPE_CHECKING:
    from rushlight.exir import Program

_TASKS = *PURPOSES, "generate"
# The options of `rushlight.export` that describe inputs. A task has its own.
_OF_INPUTS = "model", "inputs", "kwargs", "dynamic_shapes", "max_sizes"


def export(name_or_folder_or_model: Any, *, task: str | None = None, **options: Any) -> "Program":
    """Export a model with its tokenizer, processing and labels, as a program for `load`.

    A language model goes on to `rushlight.text.export`. Processing that can't be reproduced raises ExportError.

    Args:
        name_or_folder_or_model: A name on the Hugging Face hub, a folder, or a model of sentence-transformers,
            transformers or timm, which is copied and left as it was.
        task: "embed", "rank", "classify", "transcribe" or "generate". By default it follows from the model.
        options: For texts, `context` (the most tokens; by default the model's own limit) and `tokenizer`. For images,
            `processor` and `labels`. For Whisper, `tokenizer`, `feature_extractor` and `settings`. Also `quantize`,
            `max_error`, `keep_float`, `backend`, `verify`, `strip` and `metadata`, as for `rushlight.export`;
            `calibration` holds texts or images.
    """
    if task is not None and task not in _TASKS:
        raise ExportError(f"expected task to be one of {', '.join(_TASKS)}, got {task!r:.80}")
    if lack := what_export_lacks():
        raise ExportError(lack)
    import torch

    from rushlight import exir
    from rushlight.tasks.sources import comparing, detecting, stored

    source = name_or_folder_or_model
    task = task or ("classify" if "processor" in options else detecting.task_of(source))
    exporter = _exporter_of(task, task == "classify" and ("processor" in options or detecting.takes_images(source)))
    known = {*list(inspect.signature(exporter).parameters)[1:-1], *inspect.signature(exir.export).parameters}
    if unknown := sorted(options.keys() - known.difference(_OF_INPUTS)):
        raise ExportError(f"the option {unknown[0]} is not for this model, whose task is {task}")
    with torch.autocast("cpu", enabled=False):
        if task in ("generate", "transcribe"):
            return exporter(source, **options)
        with comparing.refusing(stored.name_of(source)):
            return exporter(source, **options)


def _exporter_of(task: str, takes_images: bool) -> Callable[..., "Program"]:
    """Each takes the source, its own options, and then `**options`."""
    if task == "generate":
        from rushlight.text import exporting

        return exporting.export
    if task == "transcribe":
        from rushlight.tasks.speech.exporting import export

        return export
    if takes_images:
        if importlib.util.find_spec("PIL") is None:
            raise ExportError(NO_PILLOW)
        from rushlight.tasks.sources import image_tasks

        return image_tasks.export_classifier
    from rushlight.tasks.sources import text_tasks

    return text_tasks.EXPORTERS[task]
