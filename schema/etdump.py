"""The tables of etdump.fbs, which explains them."""

from dataclasses import field
from enum import IntEnum

from rushlight.schema.fields import F32, I32, I64, U32, U64, FlatTable
from rushlight.schema.program import Bool, Double, Int, ScalarType

IDENTIFIER = b"ED00"


class Tensor(FlatTable):
    scalar_type: ScalarType = ScalarType.BYTE
    sizes: list[I64] = field(default_factory=list)
    strides: list[I64] = field(default_factory=list)
    offset: I64 = 0


class TensorList(FlatTable):
    tensors: list[Tensor] = field(default_factory=list)


class Float(FlatTable):
    float_val: F32 = 0.0


class ValueType(IntEnum):
    NONE = 0
    INT = 1
    BOOL = 2
    FLOAT = 3
    DOUBLE = 4
    TENSOR = 5
    TENSOR_LIST = 6
    STRING = 7


class Value(FlatTable):
    val: ValueType = ValueType.NONE
    tensor: Tensor | None = None
    tensor_list: TensorList | None = None
    int_value: Int | None = None
    float_value: Float | None = None
    double_value: Double | None = None
    bool_value: Bool | None = None
    output: Bool | None = None


class DebugEvent(FlatTable):
    chain_index: U64 = 0
    instruction_id: I32 = -1
    debug_entry: Value | None = None
    delegate_debug_id_int: I32 = -1
    delegate_debug_id_str: str = ""
    name: str = ""


class ProfileEvent(FlatTable):
    name: str = ""
    chain_index: I32 = 0
    instruction_id: I32 = -1
    delegate_debug_id_int: I32 = -1
    delegate_debug_id_str: str = ""
    delegate_debug_metadata: bytes = b""
    start_time: U64 = 0
    end_time: U64 = 0


class AllocationEvent(FlatTable):
    allocator_id: I32 = 0
    allocation_size: U64 = 0


class Event(FlatTable):
    profile_event: ProfileEvent | None = None
    allocation_event: AllocationEvent | None = None
    debug_event: DebugEvent | None = None


class Allocator(FlatTable):
    name: str = ""


class RunData(FlatTable):
    name: str = ""
    bundled_input_index: I32 = -1
    allocators: list[Allocator] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


class ETDump(FlatTable):
    version: U32 = 0
    run_data: list[RunData] = field(default_factory=list)
