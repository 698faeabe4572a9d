"""Works out a model's task, and hands it to that task's exporter."""

from typing import TYPE_CHECKING, Any

from rushlight.errors import ExportError
from rushlight.text.requirements import what_export_lacks

if TYPE_CHECKING:
    from rushlight.exir import Program


def export(name_or_folder_or_model: Any, *, task: str | None = None, **options: Any) -> "Program":
    """Export a model with its tokenizer, processing and labels, as a program for `load`."""
    if lack := what_export_lacks():
        raise ExportError(lack)
    from rushlight import text
    from rushlight.tasks.sources.detecting import task_of

    task = task or task_of(name_or_folder_or_model)
    if task == "generate":
        return text.export(name_or_folder_or_model, **options)
    raise ExportError(f"this rushlight can't export the task {task}")
