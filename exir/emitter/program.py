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
from rushlight.exir.ir.heap import stream_to_fill, trim_heap
from rushlight.exir.quantize.report import Report
from rushlight.schema import container, debug, flat_tensor, metadata
from rushlight.schema import program as schema
from rushlight.schema.dtypes import num_bytes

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
        """Takes the bytes out of `storage`. They are copied, so the program stays as it is if the model changes."""
        chunks = _pack(plans, storage, layout)
        storage.clear()
        self._buffer, self._names = _joined(chunks), [plan.name for plan in plans]

    @property
    def buffer(self) -> bytes:
        """The file's bytes, weights included."""
        return self._buffer

    def save(self, path: str | os.PathLike[str], data: str | os.PathLike[str] | None = None) -> None:
        """Write the file in one step. With `data`, the weights go to that `.ptd` file instead."""
        from rushlight.runtime import files  # Here, so that the test fixtures depend on no C++.

        files.check_replaceable(path, files.PROGRAM, ".pte")
        if data is None:
            files.write((path, [self._buffer]))
            return
        if os.path.realpath(path) == os.path.realpath(data):
            raise ExportError(f"the program and its data need two files, but both are to be {os.fspath(path)}")
        files.check_replaceable(data, files.WEIGHTS, ".ptd")
        program, weights = _split(container.read_program(self._buffer))
        steps = [(data, _pack_data(weights)), (path, program)]
        with contextlib.suppress(LoadError):  # Then the old program could not be loaded anyway.
            old = _weights_in(files.read_data(data)) if os.path.lexists(path) else {}
            # Two files can't be replaced in one step, so in between the data serves both programs.
            if not old.keys() <= weights.keys():
                steps = [(data, _pack_data(old | weights)), (path, program), steps[0]]
        files.write(*steps)

    def __repr__(self) -> str:
        return f"<Program of {len(self._buffer):,} bytes: {', '.join(self._names)}>"


def _joined(chunks: Chunks) -> bytes:
    """Empties the list as it goes, so that a weight which nothing else holds is never in memory twice."""
    stream = stream_to_fill(sum(memoryview(chunk).nbytes for chunk in chunks))
    chunks.reverse()
    while chunks:
        stream.write(chunks.pop())
        trim_heap()
    return stream.getvalue()  # This takes the stream's own memory.


def _split(file: container.ProgramFile) -> tuple[Chunks, Weights]:
    """The program without its weights, and those."""
    program, weights = file.program, _take_constants(file)
    segments: list[Chunks] = []

    @functools.cache
    def kept(index: int) -> int:
        segments.append([file.segments[index]])
        return len(segments) - 1

    for table in program.mutable_data_segments:
        table.segment_index = kept(table.segment_index)
    for delegate in (delegate for plan in program.execution_plan for delegate in plan.delegates):
        assert delegate.processed is not None
        delegate.processed.index = kept(delegate.processed.index)
    records = [entry for entry in program.named_data if entry.key in (metadata.KEY, debug.KEY)]
    weights |= {entry.key: (file.named_data[entry.key], None) for entry in program.named_data if entry not in records}
    program.named_data = [schema.NamedData(entry.key, kept(entry.segment_index)) for entry in records]
    return container.pack_program(program, segments), weights


def _take_constants(file: container.ProgramFile) -> Weights:
    """Makes each constant of `file.program` name its entry in the result."""
    table, weights = file.program.constant_segment, Weights()
    assert table is not None
    for tensor in (value.val for plan in file.program.execution_plan for value in plan.values):
        if isinstance(tensor, schema.Tensor) and tensor.data_buffer_idx and tensor.allocation_info is None:
            data = file.segments[table.segment_index][table.offsets[tensor.data_buffer_idx] :][: num_bytes(tensor)]
            layout = flat_tensor.TensorLayout(tensor.scalar_type, tensor.sizes, tensor.dim_order)
            # The key covers the contents, so that a program never runs with the data of another export.
            key = hashlib.sha256(hashlib.sha256(data).digest() + repr(layout).encode()).hexdigest()[:32]
            weights[key] = data, layout
            where = schema.ExtraTensorInfo(fully_qualified_name=key, location=schema.TensorDataLocation.EXTERNAL)
            tensor.data_buffer_idx, tensor.extra_tensor_info = 0, where
    table.offsets = [0]
    return weights


def _weights_in(file: container.DataFile) -> Weights:
    return {entry.key: (file.named_data[entry.key], entry.tensor_layout) for entry in file.flat_tensor.named_data}


def _pack_data(weights: Weights) -> Chunks:
    blobs = Blobs()
    entries = [flat_tensor.NamedData(key, blobs.add(blob) - 1, layout) for key, (blob, layout) in weights.items()]
    return container.pack_data(flat_tensor.FlatTensor(named_data=entries), [[blob] for blob in blobs.items])


def _pack(plans: list[schema.ExecutionPlan], storage: Storage, layout: Layout) -> Chunks:
    program = schema.Program()
    segments: list[Chunks | container.Excerpt] = []
    placed: dict[str, int] = {}  # The segments of named data.
    if layout.inline_constants:
        program.constant_buffer = [schema.Buffer(), *map(schema.Buffer, storage.constants.items)]
    else:
        # A delegate's weight may also be a constant, as a tied table is.
        numbers = {key: number for key, blob in storage.named_data.items() if (number := storage.constants.find(blob))}
        # ExecuTorch needs the dummy offset even when there are no constants, but then no segment.
        offsets, chunks = storage.constants.joined(container.SEGMENT_ALIGNMENT if numbers else storage.alignment)
        program.constant_segment = schema.SubsegmentOffsets(0, offsets)
        segments += [chunks] if chunks else []
        for key in sorted(numbers, key=numbers.__getitem__):  # Segments are in the order of their offsets.
            placed[key] = len(segments)
            segments.append(container.Excerpt(0, offsets[numbers[key]], len(storage.named_data[key])))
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
        program.named_data.append(schema.NamedData(key, placed.get(key, len(segments))))
        segments += [] if key in placed else [[blob]]
    return container.pack_program(program, segments, delegate_alignment=layout.delegate_alignment)
