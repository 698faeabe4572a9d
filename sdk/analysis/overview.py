"""A program's size, memory and time side by side."""

from dataclasses import dataclass

from rushlight.schema.program import ExecutionPlan
from rushlight.sdk.analysis.memory import memory_plan
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.sizes import measure_size
from rushlight.sdk.modules import Record

FIGURES = ("bytes", "memory_bytes", "time_ms")


@dataclass(frozen=True)
class Overview:
    size: Record
    memory: Record
    profile: Record | None  # None if the program could not run
    why_not: str | None = None

    @classmethod
    def of(cls, model: Model, profile: Record | None, why_not: str | None = None) -> "Overview":
        plan = model.plan if model.file.program.execution_plan else ExecutionPlan()
        return cls(measure_size(model), memory_plan(plan, model.origins), profile, why_not)

    def modules(self) -> dict[str | None, Record]:
        """Each module's own bytes and time, and as `memory_bytes` the largest tensor that it writes."""
        timed = self.profile["modules"] if self.profile else []
        sources = [
            ("time_ms", timed, "time_ms"),
            ("bytes", self.size["modules"], "bytes"),
            ("memory_bytes", self.memory["tensors"], "bytes"),
        ]
        rows: dict[str | None, Record] = {}
        for figure, records, key in sources:
            for record in records:
                row = rows.setdefault(record["module"], dict.fromkeys(FIGURES, 0) | {"gflops": record.get("gflops")})
                row[figure] = max(row[figure], record[key])
                if not row.get("source"):
                    row |= {name: record[name] for name in ("module", "module_type", "source")}
        return {module: row for module, row in rows.items() if any(row[figure] for figure in FIGURES)}
