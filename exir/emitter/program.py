"""An exported program, and how it is laid out in one file or two."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import os
from dataclasses import dataclass

from rushlight.errors import ExportError, LoadError
from rushlight.exir.backends.unfused import LeftOutside
from rushlight.exir.emitter.storage import Blobs, Storage
from rushlight.exir.quantize.report import Report
from rushlight.schema import container, debug, flat_tensor, metadata
from rushlight.schema import program as schema

Chunks = list[bytes | memoryview]
Weights = dict[str, tuple[bytes | memoryview, flat_tensor.TensorLayout | None]]


@dataclass(frozen=True)
class Layout:
    """Only test fixtures depart from the defaults."""

    inline_constants: bool = False
    inline_delegates: bool = False
    delegate_alignment: int = 16
    plans_io: bool = True


class Program:
    """A model as a `.pte` file."""

    quantization: Report | None = None  # What `quantize` saved and cost.
    unfused: dict[str, list[LeftOutside]]  # For each method, what `explain` says of it.

    def __init__(self, plans: list[schema.ExecutionPlan], storage: Storage, layout: Layout) -> None:
        self._plans, self._storage, self._layout = plans, storage, layout

    @functools.cached_property
    def buffer(self) -> bytes:
        """The file's bytes, weights included."""
        return b"".join(self._chunks())

    def save(self, path: str | os.PathLike[str], data: str | os.PathLike[str] | None = None) -> None:
        """Write the file in one step. With `data`, the weights go to that `.ptd` file instead."""
        from rushlight.runtime import files  # Here, so that the test fixtures depend on no C++.

        files.check_replaceable(path, files.PROGRAM, ".pte")
        if data is None:
            files.write((path, self._chunks()))
            return
        if os.path.realpath(path) == os.path.realpath(data):
            raise ExportError(f"the program and its data need two files, but both are to be {os.fspath(path)}")
        files.check_replaceable(data, files.WEIGHTS, ".ptd")
        program, weights = self._split()
        steps = [(data, _pack_data(weights)), (path, program)]
        with contextlib.suppress(LoadError):  # Then the old program could not be loaded anyway.
            old = _weights_in(files.read_data(data)) if os.path.lexists(path) else {}
            # Two files can't be replaced in one step, so in between the data serves both programs.
            if not old.keys() <= weights.keys():
                steps = [(data, _pack_data(old | weights)), (path, program), steps[0]]
        files.write(*steps)

    def __repr__(self) -> str:
        names = ", ".join(plan.name for plan in self._plans)
        return f"<Program of {sum(map(len, self._chunks(summed=False))):,} bytes: {names}>"

    def _chunks(self, *, summed: bool = True) -> Chunks:
        return _pack(self._plans, self._storage, self._layout, summed=summed)

    def _split(self) -> tuple[Chunks, Weights]:
        replacements = {}
        entries: Weights = {}
        for weight in self._storage.weights:
            layout = flat_tensor.TensorLayout(weight.tensor.scalar_type, weight.tensor.sizes, weight.tensor.dim_order)
            # The key covers the contents, so that a program never runs with the data of another export.
            key = hashlib.sha256(hashlib.sha256(weight.data).digest() + repr(layout).encode()).hexdigest()[:32]
            entries[key] = weight.data, layout
            where = schema.ExtraTensorInfo(fully_qualified_name=key, location=schema.TensorDataLocation.EXTERNAL)
            replacements[id(weight.tensor)] = dataclasses.replace(
                weight.tensor, data_buffer_idx=0, extra_tensor_info=where
            )
        records = {key: blob for key, blob in self._storage.named_data.items() if key in (metadata.KEY, debug.KEY)}
        for key, blob in self._storage.named_data.items():
            if key not in records:
                entries[key] = blob, None
        plans = [
            dataclasses.replace(plan, values=[schema.EValue(replacements.get(id(v.val), v.val)) for v in plan.values])
            for plan in self._plans
        ]
        rest = dataclasses.replace(self._storage, constants=Blobs(), named_data=records)
        return _pack(plans, rest, self._layout), entries


def _weights_in(file: container.DataFile) -> Weights:
    return {entry.key: (file.named_data[entry.key], entry.tensor_layout) for entry in file.flat_tensor.named_data}


def _pack_data(weights: Weights) -> Chunks:
    blobs = Blobs()
    entries = [flat_tensor.NamedData(key, blobs.add(blob) - 1, layout) for key, (blob, layout) in weights.items()]
    return container.pack_data(flat_tensor.FlatTensor(named_data=entries), [[blob] for blob in blobs.items])


def _pack(plans: list[schema.ExecutionPlan], storage: Storage, layout: Layout, *, summed: bool = True) -> Chunks:
    program = schema.Program()
    segments: list[Chunks] = []
    if layout.inline_constants:
        program.constant_buffer = [schema.Buffer(), *map(schema.Buffer, storage.constants.items)]
    else:
        # ExecuTorch needs the dummy offset even when there are no constants, but then no segment.
        offsets, chunks = storage.constants.joined(storage.alignment)
        program.constant_segment = schema.SubsegmentOffsets(0, offsets)
        segments += [chunks] if chunks else []
    if storage.initial_states.items:
        offsets, chunks = storage.initial_states.joined(1)
        program.mutable_data_segments = [schema.SubsegmentOffsets(len(segments), offsets)]
        segments.append(chunks)

    location, first = (
        (schema.DataLocation.INLINE, 0) if layout.inline_delegates else (schema.DataLocation.SEGMENT, len(segments))
    )
    if layout.inline_delegates:
        program.backend_delegate_data = list(map(schema.BackendDelegateInlineData, storage.payloads.items))
    else:
        segments += [[payload] for payload in storage.payloads.items]
    for plan in plans:
        delegates = copy.deepcopy(plan.delegates)
        for delegate in delegates:
            assert delegate.processed is not None
            delegate.processed = schema.BackendDelegateDataReference(location, first + delegate.processed.index)
        program.execution_plan.append(dataclasses.replace(plan, delegates=delegates))

    for key, blob in storage.named_data.items():
        program.named_data.append(schema.NamedData(key, len(segments)))
        segments.append([blob])
    return container.pack_program(program, segments, delegate_alignment=layout.delegate_alignment, summed=summed)
