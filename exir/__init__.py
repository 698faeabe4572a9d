"""The exporter. `export` is `trace`, `lower` and `emit`, and then a check of the file against eager PyTorch."""

import importlib
from typing import TYPE_CHECKING

from rushlight.exir.torch_version import importing_from_torch

with importing_from_torch():
    from rushlight.exir.capture.tracing import trace
    from rushlight.exir.emitter.program import Program
    from rushlight.exir.ir.graph import Graph
    from rushlight.exir.stages import emit, lower

__all__ = ["Graph", "Program", "emit", "export", "export_training", "load_checkpoint", "lower", "trace"]

# Only these names need the compiled runtime.
_HOME_OF = {"export": "exporter", "export_training": "training", "load_checkpoint": "checkpoints"}

if TYPE_CHECKING:
    from rushlight.exir.checkpoints import load_checkpoint
    from rushlight.exir.exporter import export
    from rushlight.exir.training import export_training
else:

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)
