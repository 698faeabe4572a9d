"""Divides a .pte file into the tensors, delegate payloads and named data that it stores."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rushlight.errors import LoadError
from rushlight.schema import debug, dtypes, metadata, xnnpack, xnnpack_payload
from rushlight.schema.container import ProgramFile
from rushlight.schema.debug import Origin
from rushlight.schema.program import (
    BackendDelegate,
    DataLocation,
    DelegateCall,
    SubsegmentOffsets,
    Tensor,
    TensorDataLocation,
)
from rushlight.sdk.instructions import item, steps_of, value_of
from rushlight.sdk.origins import Origins

# A "record" is our metadata or debug entry. An "external" tensor is in a .ptd file, and has no bytes here.
Kind = Literal["constant", "mutable", "external", "delegate", "named data", "record"]


@dataclass
class Part:
    kind: Kind
    name: str
    data: memoryview
    segment: int | None  # None inside the flatbuffer or outside the file
    module: str | None = None
    origin: Origin | None = None
    tensor: Tensor | None = None
    backend_id: str | None = None
    weights: list[xnnpack.ConstantData] = field(default_factory=list)  # a delegate's
    users: list[str] = field(default_factory=list)  # the delegates that name this data
    aliases: list[str] = field(default_factory=list)  # the other names of these bytes
    offset: int = 0  # in the file
    counted: int = 0  # the bytes of `data` that no earlier part covers


def find_parts(file: ProgramFile) -> list[Part]:
    """Each stored thing once, in file order. What their `counted` bytes leave is tables and padding."""
    origins = Origins(file)
    found = [*_tensors(file, origins), *_delegates(file, origins)]
    found += _named_data(file, origins, [part for part in found if part.kind == "delegate"])

    start = _address(file.buffer)
    merged: dict[tuple[Kind, int | str], Part] = {}
    # Views of one constant may differ in size: the largest stands for them all.
    for part in sorted(found, key=lambda part: -len(part.data)):
        part.offset = _address(part.data) - start if part.data else 0
        first = merged.setdefault((part.kind, part.offset if part.data else part.name), part)
        if first is not part:
            _absorb(first, part)

    parts = sorted(merged.values(), key=lambda part: part.offset)
    covered = 0
    for part in parts:
        end = part.offset + len(part.data)
        part.counted = max(0, end - max(covered, part.offset))
        covered = max(covered, end)
        part.aliases = [name for name in dict.fromkeys(part.aliases) if name and name != part.name]
        part.name = part.name or f"{part.kind}@{part.offset}"
    return parts


def _address(view: memoryview) -> int:
    return np.frombuffer(view, np.uint8).ctypes.data


def _absorb(first: Part, other: Part) -> None:
    if not first.name:
        first.name, first.module, first.origin = other.name, other.module, other.origin
    first.aliases.append(other.name)
    first.users += other.users


def _tensors(file: ProgramFile, origins: Origins) -> Iterator[Part]:
    for plan in file.program.execution_plan:
        for index in range(len(plan.values)):
            tensor = value_of(plan, index)
            if not isinstance(tensor, Tensor) or not (place := _storage(file, tensor)):
                continue
            kind, data, segment = place
            extra = tensor.extra_tensor_info
            name = origins.weight_name(plan.name, index) or (extra.fully_qualified_name if extra else "")
            origin = origins.of_weight(plan.name, index)
            module = origin.module if origin else name.rpartition(".")[0] if name else None
            yield Part(kind, name, data, segment, module, origin, tensor)


def _storage(file: ProgramFile, tensor: Tensor) -> tuple[Kind, memoryview, int | None] | None:
    """Where the tensor's value is stored, if it has one before a run."""
    program, extra, entry = file.program, tensor.extra_tensor_info, tensor.data_buffer_idx
    external = extra is not None and extra.location == TensorDataLocation.EXTERNAL
    if not entry and not external:
        return None
    if external:
        return "external", file.buffer[:0], None
    kind: Kind = "mutable" if tensor.allocation_info else "constant"
    table: SubsegmentOffsets | None = program.constant_segment
    if tensor.allocation_info:
        table = item(program.mutable_data_segments, extra.mutable_data_segments_idx if extra else 0, "mutable list")
    elif not table or not table.offsets:
        return kind, _first_bytes(item(program.constant_buffer, entry, "inline constant").storage, tensor), None
    offset = item(table.offsets, entry, f"{kind} entry")
    # A file whose stored tensors are all empty needs no segment for them.
    segment = item(file.segments, table.segment_index, "segment") if all(tensor.sizes) else file.buffer[:0]
    return kind, _first_bytes(segment[offset:], tensor), table.segment_index


def _first_bytes(data: bytes | memoryview, tensor: Tensor) -> memoryview:
    size = dtypes.num_bytes(tensor)
    if size > len(data):
        raise LoadError(f"the program is damaged: a tensor of sizes {tensor.sizes} needs {size} bytes, has {len(data)}")
    return memoryview(data)[:size]


def _delegates(file: ProgramFile, origins: Origins) -> Iterator[Part]:
    number = 0
    seen: set[int] = set()
    for plan in file.program.execution_plan:
        calls = {s.call.delegate_index: i for i, s in enumerate(steps_of(plan)) if isinstance(s.call, DelegateCall)}
        for index, delegate in enumerate(plan.delegates):
            payload, segment = _payload(file, delegate)
            origin = origins.of_instruction(plan.name, calls.get(index, -1))
            part = Part("delegate", f"lowered_module_{number}", payload, segment, backend_id=delegate.id)
            part.module, part.origin = origin.module if origin else None, origin
            if delegate.id == xnnpack.BACKEND_ID and _address(payload) not in seen:
                with contextlib.suppress(LoadError):  # then it is just a payload; loading says what is wrong with it
                    part.weights = xnnpack_payload.constants(payload)
                seen.add(_address(payload))
            number += 1
            yield part


def _payload(file: ProgramFile, delegate: BackendDelegate) -> tuple[memoryview, int | None]:
    """The payload, and its segment if it has one."""
    place = delegate.processed
    if place is None:
        raise LoadError(f"the program is damaged: a delegate for {delegate.id!r} has no payload")
    if place.location == DataLocation.SEGMENT:
        return item(file.segments, place.index, "segment"), place.index
    return memoryview(item(file.program.backend_delegate_data, place.index, "inline payload").data), None


def _named_data(file: ProgramFile, origins: Origins, delegates: list[Part]) -> Iterator[Part]:
    users: dict[str | None, list[Part]] = {}
    for delegate in delegates:
        for weight in delegate.weights:
            users.setdefault(weight.named_key, []).append(delegate)
    for entry in file.program.named_data:
        kind: Kind = "record" if entry.key in (metadata.KEY, debug.KEY) else "named data"
        name, origin = origins.of_key(entry.key)
        part = Part(kind, name, file.segments[entry.segment_index], entry.segment_index, origin=origin)
        if entry.key in users:
            part.users = [user.name for user in users[entry.key]]
            part.origin = origin or users[entry.key][0].origin
        part.module = part.origin.module if part.origin else None
        yield part
