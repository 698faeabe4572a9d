"""Reads an ETDump of either schema into one form."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from rushlight.errors import LoadError
from rushlight.runtime.arrays import Array
from rushlight.schema import codec, dtypes
from rushlight.schema import etdump as current
from rushlight.schema.etdump import IDENTIFIER, ProfileEvent, ValueType
from rushlight.schema.program import Bool, Double, Int
from rushlight.sdk.arrays import extent, view_array
from rushlight.sdk.etdump import schema as early
from rushlight.sdk.etdump.serialize import deserialize_from_etdump

_NO_CHAIN = 2**64 - 1


class Logged(NamedTuple):
    instruction: int | None
    is_output: bool
    shape: list[int] | None
    read: Callable[[memoryview | None], Any]  # takes the debug buffer
    end: int = 0  # of its bytes there


@dataclass
class Run:
    name: str
    timings: list[ProfileEvent]
    values: list[Logged]


class Dump(NamedTuple):
    runs: list[Run]
    is_early: bool  # then its "instructions" are handles of graph nodes, which no program explains

    @property
    def buffer_bytes(self) -> int:
        """The size of its debug buffer."""
        return max((value.end for run in self.runs for value in run.values), default=0)


def read_dump(data: memoryview) -> Dump:
    if data[8:12] == IDENTIFIER:
        size = int.from_bytes(data[:4], "little")
        if size > len(data) - 4:
            raise LoadError(f"the ETDump is truncated: expected {size + 4} bytes, found {len(data)}")
        return _from_current(codec.decode(current.ETDump, data[4 : 4 + size], IDENTIFIER))
    if data[4:8] != IDENTIFIER:
        raise LoadError(f"not an ETDump: expected {IDENTIFIER!r} at byte 4 or 8, found {bytes(data[4:12])!r}")
    # Both schemas occur without the length. Only the current one has a slot for `events`.
    with contextlib.suppress(LoadError):
        dump = codec.decode(current.ETDump, data, IDENTIFIER)
        if any(run.events for run in dump.run_data):
            return _from_current(dump)
    return _from_early(deserialize_from_etdump(data))


def _from_current(dump: current.ETDump) -> Dump:
    runs = []
    for run in dump.run_data:
        timings = [event.profile_event for event in run.events if event.profile_event]
        values = [value for event in run.events if event.debug_event for value in _current_values(event.debug_event)]
        runs.append(Run(run.name, timings, values))
    return Dump(runs, is_early=False)


def _current_values(event: current.DebugEvent) -> list[Logged]:
    value = event.debug_entry or current.Value()
    is_output = bool(value.output and value.output.bool_val)
    outside = is_output or event.chain_index == _NO_CHAIN or event.instruction_id < 0
    logged = partial(Logged, None if outside else event.instruction_id, is_output)
    if value.val in (ValueType.TENSOR, ValueType.TENSOR_LIST):
        tensors = [value.tensor] if value.tensor else (value.tensor_list or current.TensorList()).tensors
        return [logged(tensor.sizes, partial(_buffered_tensor, tensor), _end(tensor)) for tensor in tensors]
    scalar = {
        ValueType.INT: (value.int_value or Int()).int_val,
        ValueType.BOOL: (value.bool_value or Bool()).bool_val,
        ValueType.FLOAT: (value.float_value or current.Float()).float_val,
        ValueType.DOUBLE: (value.double_value or Double()).double_val,
    }.get(value.val)
    return [logged(None, lambda _: scalar)]


def _end(tensor: current.Tensor) -> int:
    size = extent(tensor.sizes, tensor.strides) * dtypes.ELEMENT_SIZE[tensor.scalar_type]
    return 0 if tensor.offset < 0 else tensor.offset + size


def _buffered_tensor(tensor: current.Tensor, buffer: memoryview | None) -> Array | None:
    if buffer is None or tensor.offset < 0:
        return None
    return view_array(buffer[tensor.offset :], tensor.scalar_type, tensor.sizes, tensor.strides)


def _from_early(dump: early.ETDump) -> Dump:
    runs: list[Run] = []
    for run in dump.run_data:
        blocks: dict[str, Run] = {}
        for profile in run.profile_blocks:
            blocks.setdefault(profile.name, Run(profile.name, [], [])).timings += [
                ProfileEvent(e.name, instruction_id=e.debug_handle, start_time=e.start_time, end_time=e.end_time)
                for e in profile.profile_events
            ]
        for debug in run.debug_blocks:
            blocks.setdefault(debug.name, Run(debug.name, [], [])).values += [
                _early_value(event.debug_handle, entry.val)
                for event in debug.debug_events
                for entry in event.debug_entries
            ]
        runs += blocks.values()
    return Dump(runs, is_early=True)


def _early_value(handle: int, value: early.ValueType | None) -> Logged:
    scalar: object = None
    match value:
        case early.Tensor(scalar_type, sizes, strides, data):
            return Logged(handle, False, sizes, lambda _: view_array(data, scalar_type, sizes, strides))
        case early.Int(stored) | early.Bool(stored) | early.Double(stored) | early.String(stored):
            scalar = stored
    return Logged(handle, False, None, lambda _: scalar)
