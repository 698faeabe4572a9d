"""The file that a report is about."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from rushlight import runtime
from rushlight.errors import LoadError
from rushlight.runtime.files import kind_of, read_program
from rushlight.runtime.module import check
from rushlight.schema import structure
from rushlight.schema.container import view_of
from rushlight.schema.metadata import Metadata, MethodRecord
from rushlight.schema.program import ExecutionPlan
from rushlight.sdk.bundled import Case, read_bundle
from rushlight.sdk.instructions import find_plan
from rushlight.sdk.origins import Origins
from rushlight.sdk.size.parts import Part, find_parts

_RELATIVES = {
    "etdump": "an ETDump. Read it with: rushlight profile model.pte --from FILE",
    "ptd": "a file of weights. Give it with its program, as --data FILE",
}


class Model:
    """A .pte or .bpte file, one of its methods, and how to load and run it. Its weights are not read."""

    def __init__(
        self,
        path: Path,
        *,
        method: str | None = None,
        data: Sequence[Path] = (),
        threads: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self.path, self.method, self.threads, self.timeout = path, method, threads, timeout
        self._given_data = list(data)
        self.cases: dict[str, list[Case]] | None = None  # None unless it is a bundle
        self._source: Path | memoryview = path
        buffer = view_of(path)
        try:
            if (kind := kind_of(buffer).id) in _RELATIVES:
                raise LoadError(f"expected a program, got {_RELATIVES[kind]}")
            if kind == "bpte":
                buffer, self.cases = read_bundle(buffer)
                self._source = buffer
            self.file = read_program(buffer)
            self.metadata = self.file.read_metadata() or Metadata()
            self.origins = Origins(self.file)
        except LoadError as error:
            raise LoadError(f"{path}: {error}") from None

    @cached_property
    def plan(self) -> ExecutionPlan:
        return find_plan(self.file.program, self.method)

    @cached_property
    def parts(self) -> list[Part]:
        return find_parts(self.file)

    @cached_property
    def data(self) -> list[Path]:
        """The .ptd files: those given, or else one of the same name, if the program has weights elsewhere."""
        if self._given_data or not self.needs_data:
            return self._given_data
        beside = self.path.with_suffix(".ptd")
        return [beside] if os.path.isfile(beside) else []  # noqa: PTH113 (Path.is_file can raise)

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.data]

    @property
    def needs_data(self) -> bool:
        keys = {weight.named_key for part in self.parts for weight in part.weights if weight.named_key}
        return any(part.kind == "external" for part in self.parts) or not keys <= self.file.named_data.keys()

    def load(self) -> runtime.Module:
        return runtime.load(self._source, threads=self.threads, data=self.data)

    def load_seeded(self) -> runtime.Module:
        """For results that are held to others, which must have drawn the same random numbers."""
        module = self.load()
        module.seed(0)
        return module

    def check(self) -> None:
        """Raises what `load` would, without reading the weights."""
        check(self._source, self.data)

    def record(self, plan: ExecutionPlan) -> MethodRecord:
        return next((record for record in self.metadata.methods if record.name == plan.name), MethodRecord())

    def results(self, plan: ExecutionPlan) -> dict[str, int]:
        """The values that a run returns, each under its key if the model returns a dict, and else as output<i>."""
        values = plan.outputs[len(self.record(plan).changed_inputs) :]
        try:
            nesting = structure.parse(plan.container_meta_type.encoded_out_str if plan.container_meta_type else "")
        except ValueError:
            nesting = structure.LEAF
        return dict(zip(nesting.output_names(len(values)), values, strict=True))
