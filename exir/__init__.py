"""The exporter. `export` is `trace`, `lower` and `emit`, and then a check of the file against eager PyTorch."""

from typing import TYPE_CHECKING

from rushlight.exir.capture.tracing import trace
from rushlight.exir.emitter.program import Program
from rushlight.exir.ir.graph import Graph
from rushlight.exir.stages import emit, lower

__all__ = ["Graph", "Program", "emit", "export", "lower", "trace"]

if TYPE_CHECKING:
    from rushlight.exir.exporter import export
else:

    def __getattr__(name: str) -> object:
        # Only this name needs the compiled runtime.
        if name != "export":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rushlight.exir.exporter import export

        return export
