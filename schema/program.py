"""The tables of program.fbs, which explains them."""

from dataclasses import field
from enum import IntEnum
from typing import Annotated

from rushlight.schema.fields import I8, I32, I64, U8, U32, U64, Align, Blob, FlatTable

IDENTIFIER = b"ET12"
LARGEST_SIZE = 2**31 - 1  # Sizes are stored as int32.


class ScalarType(IntEnum):
    BYTE = 0
    CHAR = 1
    SHORT = 2
    INT = 3
    LONG = 4
    HALF = 5
    FLOAT = 6
    DOUBLE = 7
    COMPLEX_HALF = 8
    COMPLEX_FLOAT = 9
    COMPLEX_DOUBLE = 10
    BOOL = 11
    QINT8 = 12
    QUINT8 = 13
    QINT32 = 14
    BFLOAT16 = 15
    QUINT4X2 = 16
    QUINT2X4 = 17
    BITS16 = 22
    FLOAT8E5M2 = 23
    FLOAT8E4M3FN = 24
    FLOAT8E5M2FNUZ = 25
    FLOAT8E4M3FNUZ = 26
    UINT16 = 27
    UINT32 = 28
    UINT64 = 29


class TensorShapeDynamism(IntEnum):
    STATIC = 0
    DYNAMIC_BOUND = 1
    DYNAMIC_UNBOUND = 2


class DataLocation(IntEnum):
    INLINE = 0
    SEGMENT = 1


class TensorDataLocation(IntEnum):
    SEGMENT = 0
    EXTERNAL = 1


class DeviceType(IntEnum):
    CPU = 0
    CUDA = 1


class AllocationDetails(FlatTable):
    memory_id: U32 = 0
    memory_offset_low: U32 = 0
    memory_offset_high: U32 = 0


class ExtraTensorInfo(FlatTable):
    mutable_data_segments_idx: U64 = 0
    fully_qualified_name: str = ""
    location: TensorDataLocation = TensorDataLocation.SEGMENT
    device_type: DeviceType = DeviceType.CPU
    device_index: I8 = 0


class Tensor(FlatTable):
    scalar_type: ScalarType = ScalarType.BYTE
    storage_offset: I32 = 0
    sizes: list[I32] = field(default_factory=list)
    dim_order: list[U8] = field(default_factory=list)
    requires_grad: bool = False
    data_buffer_idx: U32 = 0
    allocation_info: AllocationDetails | None = None
    layout: I8 = 0
    shape_dynamism: TensorShapeDynamism = TensorShapeDynamism.STATIC
    extra_tensor_info: ExtraTensorInfo | None = None


class Null(FlatTable):
    pass


class Int(FlatTable):
    int_val: I64 = 0


class Bool(FlatTable):
    bool_val: bool = False


class Double(FlatTable):
    double_val: float = 0.0


class String(FlatTable):
    string_val: str = ""


class IntList(FlatTable):
    items: list[I64] = field(default_factory=list)


class DoubleList(FlatTable):
    items: list[float] = field(default_factory=list)


class BoolList(FlatTable):
    items: list[bool] = field(default_factory=list)


class TensorList(FlatTable):
    items: list[I32] = field(default_factory=list)


class OptionalTensorList(FlatTable):
    items: list[I32] = field(default_factory=list)


KernelTypes = (
    Null | Int | Bool | Double | Tensor | String | IntList | DoubleList | BoolList | TensorList | OptionalTensorList
)


class EValue(FlatTable):
    val: KernelTypes | None = None


class KernelCall(FlatTable):
    op_index: I32 = 0
    args: list[I32] = field(default_factory=list)


class DelegateCall(FlatTable):
    delegate_index: I32 = 0
    args: list[I32] = field(default_factory=list)


class MoveCall(FlatTable):
    move_from: I32 = 0
    move_to: I32 = 0


class JumpFalseCall(FlatTable):
    cond_value_index: I32 = 0
    destination_instruction: I32 = 0


class FreeCall(FlatTable):
    value_index: I32 = 0


InstructionArguments = KernelCall | DelegateCall | MoveCall | JumpFalseCall | FreeCall


class Instruction(FlatTable):
    instr_args: InstructionArguments | None = None


class Frame(FlatTable):
    filename: str = ""
    lineno: I32 = 0
    name: str = ""
    context: str = ""


class FrameList(FlatTable):
    items: list[Frame] = field(default_factory=list)


class Chain(FlatTable):
    inputs: list[I32] = field(default_factory=list)
    outputs: list[I32] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    stacktrace: list[FrameList] | None = None


class Operator(FlatTable):
    name: str = ""
    overload: str = ""


class BackendDelegateDataReference(FlatTable):
    location: DataLocation = DataLocation.INLINE
    index: U32 = 0


class CompileSpec(FlatTable):
    key: str = ""
    value: bytes = b""


class BackendDelegate(FlatTable):
    id: str = ""
    processed: BackendDelegateDataReference | None = None
    compile_specs: list[CompileSpec] = field(default_factory=list)


class ContainerMetadata(FlatTable):
    encoded_inp_str: str = ""
    encoded_out_str: str = ""


class NonConstBufferDevice(FlatTable):
    buffer_idx: I32 = 0
    device_type: DeviceType = DeviceType.CPU
    device_index: I8 = 0


class ExecutionPlan(FlatTable):
    name: str = ""
    container_meta_type: ContainerMetadata | None = None
    values: list[EValue] = field(default_factory=list)
    inputs: list[I32] = field(default_factory=list)
    outputs: list[I32] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    delegates: list[BackendDelegate] = field(default_factory=list)
    non_const_buffer_sizes: list[I64] = field(default_factory=list)
    non_const_buffer_device: list[NonConstBufferDevice] | None = None


class Buffer(FlatTable):
    storage: Annotated[Blob, Align(16)] = b""


class BackendDelegateInlineData(FlatTable):
    data: Annotated[Blob, Align(16)] = b""


class DataSegment(FlatTable):
    offset: U64 = 0
    size: U64 = 0


class SubsegmentOffsets(FlatTable):
    segment_index: U32 = 0
    offsets: list[U64] = field(default_factory=list)


class NamedData(FlatTable):
    key: str = ""
    segment_index: U32 = 0


class Program(FlatTable):
    version: U32 = 0
    execution_plan: list[ExecutionPlan] = field(default_factory=list)
    constant_buffer: list[Buffer] = field(default_factory=list)
    backend_delegate_data: list[BackendDelegateInlineData] = field(default_factory=list)
    segments: list[DataSegment] = field(default_factory=list)
    constant_segment: SubsegmentOffsets | None = None
    mutable_data_segments: list[SubsegmentOffsets] = field(default_factory=list)
    named_data: list[NamedData] = field(default_factory=list)
