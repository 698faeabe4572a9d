"""The early ETDump data model: the tables of schema.fbs, as dataclasses that compare by value."""

from dataclasses import field

from rushlight.schema.etdump import Allocator
from rushlight.schema.fields import I32, U32, U64, FlatTable
from rushlight.schema.program import Bool, Double, Int, Null, ScalarType, String

__all__ = [
    "AllocationEvent",
    "Allocator",
    "Bool",
    "DebugBlock",
    "DebugEvent",
    "Double",
    "ETDump",
    "Int",
    "Null",
    "ProfileBlock",
    "ProfileEvent",
    "RunData",
    "ScalarType",
    "String",
    "Tensor",
    "Value",
    "ValueType",
]


class Tensor(FlatTable):
    scalar_type: ScalarType = ScalarType.BYTE
    sizes: list[I32] = field(default_factory=list)
    strides: list[I32] = field(default_factory=list)
    data: bytes = b""


ValueType = Null | Int | Bool | Double | Tensor | String


class Value(FlatTable):
    val: ValueType | None = None


class DebugEvent(FlatTable):
    debug_handle: U64 = 0
    debug_entries: list[Value] = field(default_factory=list)


class DebugBlock(FlatTable):
    name: str = ""
    debug_events: list[DebugEvent] = field(default_factory=list)


class ProfileEvent(FlatTable):
    name: str = ""
    debug_handle: U64 = 0
    start_time: U64 = 0
    end_time: U64 = 0


class AllocationEvent(FlatTable):
    allocator_id: U32 = 0
    allocation_size: U64 = 0


class ProfileBlock(FlatTable):
    name: str = ""
    allocators: list[Allocator] = field(default_factory=list)
    profile_events: list[ProfileEvent] = field(default_factory=list)
    allocation_events: list[AllocationEvent] = field(default_factory=list)


class RunData(FlatTable):
    debug_blocks: list[DebugBlock] = field(default_factory=list)
    profile_blocks: list[ProfileBlock] = field(default_factory=list)


class ETDump(FlatTable):
    version: U32 = 0
    run_data: list[RunData] = field(default_factory=list)
