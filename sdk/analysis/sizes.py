"""Where a program's bytes go."""

from rushlight.sdk.analysis.memory import planned_bytes
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.modules import Record
from rushlight.sdk.size.breakdown import break_down


def measure_size(model: Model) -> Record:
    return {
        "path": str(model.path),
        "bytes": len(model.file.buffer),
        "planned_bytes": max(map(planned_bytes, model.file.program.execution_plan), default=0),
        **break_down(model.file, model.parts),
    }
