"""Export a PyTorch model to one `.pte` file, and run that file on a CPU without PyTorch."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from rushlight.errors import Error, ExportError, LoadError, RunError

__version__ = "0.6.0"
__all__ = [
    "SGD",
    "AdamW",
    "Error",
    "ExportError",
    "LoadError",
    "Module",
    "RunError",
    "Trainer",
    "export",
    "export_training",
    "load",
    "load_checkpoint",
]

# Names are imported on first use, so that a process which only runs models never imports torch.
_HOME_OF = {
    **dict.fromkeys(["export", "export_training", "load_checkpoint"], "exir"),
    **dict.fromkeys(["SGD", "AdamW", "Module", "Trainer", "load"], "runtime"),
}
_SUBPACKAGES = ("exir", "runtime", "schema", "sdk", "tasks", "text")


def _export_without_torch(*args: object, **kwargs: object) -> None:
    raise ExportError(
        "Exporting needs PyTorch, which is not installed. Install rushlight with its `export` extra: "
        'pip install ".[export]" in a checkout.'
    )


if TYPE_CHECKING:
    from rushlight import exir as exir
    from rushlight import runtime as runtime
    from rushlight import schema as schema
    from rushlight import sdk as sdk
    from rushlight import tasks as tasks
    from rushlight import text as text
    from rushlight.exir import export, export_training, load_checkpoint
    from rushlight.runtime import SGD, AdamW, Module, Trainer, load
else:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # The call fails, not the look-up: `from rushlight import *` must work in an install that only runs models.
        if _HOME_OF[name] == "exir" and importlib.util.find_spec("torch") is None:
            return _export_without_torch
        value = globals()[name] = getattr(__getattr__(_HOME_OF[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOME_OF})
