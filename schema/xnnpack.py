"""The tables of xnnpack.fbs, which explains them."""

from dataclasses import field
from typing import Annotated

from rushlight.schema.fields import F32, I32, U16, U32, U64, Align, Blob, Choice, FlatTable, ShortEnum

IDENTIFIER = b"XN01"
BACKEND_ID = "XnnpackBackend"

NO_VALUE = 0xFFFFFFFF
# The flags of values, and those of nodes.
INPUT, OUTPUT = 1, 2
TRANSPOSED, ALIGN_CORNERS, KEEP_DIMS = 0x1, 0x8, 0x40


class Datatype(ShortEnum):
    INVALID = 0
    FP32 = 1
    FP16 = 2
    QINT8 = 3
    QUINT8 = 4
    QINT32 = 5
    QCINT8 = 6
    QCINT32 = 7
    QCINT4 = 8
    QDINT8 = 9
    QBINT4 = 10
    QPINT8 = 11
    INT32 = 12
    PFP32 = 13
    BF16 = 14


class TensorValue(FlatTable):
    datatype: Datatype = Datatype.INVALID
    num_dims: U32 = 0
    dims: list[U32] = field(default_factory=list)
    constant_buffer_idx: U32 = 0
    external_id: U32 = 0
    flags: U32 = 0
    id_out: U32 = 0
    dq_datatype: Datatype = Datatype.INVALID


class PerChannelQuant(FlatTable):
    scale: list[F32] = field(default_factory=list)
    channel_dim: I32 = 0
    scale_buffer_idx: U32 = 0
    num_scales: U32 = 0


class PerTensorQuant(FlatTable):
    scale: F32 = 0.0
    zero_point: I32 = 0


class PerTokenDynamicQuant(FlatTable):
    num_nonbatch_dims: I32 = 0


class PerChannelGroupQuant(FlatTable):
    scale: list[F32] = field(default_factory=list)
    channel_dim: I32 = 0
    group_size: I32 = 0
    scale_bf16: list[U16] = field(default_factory=list)
    scale_buffer_idx: U32 = 0
    num_scales: U32 = 0


QuantParams = PerChannelQuant | PerTensorQuant | PerTokenDynamicQuant | PerChannelGroupQuant


class QuantizedTensorValue(FlatTable):
    tensor_value: TensorValue | None = None
    quant_params: QuantParams | None = None


ValueKind = TensorValue | QuantizedTensorValue


class Value(FlatTable):
    kind: ValueKind | None = None


class NodeKind(Choice): ...


class Unary(NodeKind):
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0


class Binary(NodeKind):
    input1_id: U32 = 0
    input2_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0


class Convolution(NodeKind):
    padding_top: U32 = 0
    padding_right: U32 = 0
    padding_bottom: U32 = 0
    padding_left: U32 = 0
    kernel_height: U32 = 0
    kernel_width: U32 = 0
    stride_height: U32 = 0
    stride_width: U32 = 0
    dilation_height: U32 = 0
    dilation_width: U32 = 0
    group_input_channels: U32 = 0
    group_output_channels: U32 = 0
    groups: U32 = 0
    adjustment_height: U32 = 0
    adjustment_width: U32 = 0
    input_id: U32 = 0
    filter_id: U32 = 0
    bias_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0


class Pooling(NodeKind):
    padding_top: U32 = 0
    padding_right: U32 = 0
    padding_bottom: U32 = 0
    padding_left: U32 = 0
    pooling_height: U32 = 0
    pooling_width: U32 = 0
    stride_height: U32 = 0
    stride_width: U32 = 0
    dilation_height: U32 = 0
    dilation_width: U32 = 0
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0


class Concatenation(NodeKind):
    axis: U32 = 0
    input1_id: U32 = 0
    input2_id: U32 = 0
    input3_id: U32 = 0
    input4_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
    input5_id: U32 = 0


class ScaledUnary(NodeKind):
    alpha: F32 = 0.0
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0


class Retired(NodeKind):
    pass


# A union tells its members apart by their classes, so each kind of node has one. Their order gives their tags.
# fmt: off
class Add(Binary): ...
class FullyConnected(NodeKind):
    input_id: U32 = 0
    filter_id: U32 = 0
    bias_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
class Softmax(Unary): ...
class Sigmoid(Unary): ...
class StaticTranspose(NodeKind):
    num_dims: U32 = 0
    perm: list[U32] = field(default_factory=list)
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
class Clamp(Unary): ...
class Conv2d(Convolution): ...
class Div(Binary): ...
class StaticResizeBilinear2D(NodeKind):
    new_height: U32 = 0
    new_width: U32 = 0
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
class StaticConstantPad(NodeKind):
    pre_paddings: list[U32] = field(default_factory=list)
    post_paddings: list[U32] = field(default_factory=list)
    padding_value: F32 = 0.0
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
class AvgPooling2d(Pooling): ...
class Minimum(Binary): ...
class DepthwiseConv2d(Convolution): ...
class MaxPooling2d(Pooling): ...
class Multiply(Binary): ...
class Subtract(Binary): ...
class Floor(Unary): ...
class Convert(Unary): ...
class GlobalAvgPooling2d(Unary): ...
class StaticReshape(NodeKind):
    num_dims: U32 = 0
    new_shape: list[U32] = field(default_factory=list)
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
class ArgMaxPooling2d(Retired): ...
class SquareRoot(Unary): ...
class Ceiling(Unary): ...
class Hardswish(Unary): ...
class LeakyReLU(ScaledUnary): ...
class Maximum(Binary): ...
class Negate(Unary): ...
class Square(Unary): ...
class ELU(ScaledUnary): ...
class Abs(Unary): ...
class PReLU(Binary): ...
class Concatenate2(Concatenation): ...
class Concatenate3(Concatenation): ...
class Concatenate4(Concatenation): ...
class StaticSlice(NodeKind):
    num_dims: U32 = 0
    offsets: list[U32] = field(default_factory=list)
    sizes: list[U32] = field(default_factory=list)
    input_id: U32 = 0
    output_id: U32 = 0
    flags: U32 = 0
class ScaledDotProductAttention(Retired): ...
class BatchMatrixMultiply(Binary): ...
class Concatenate5(Concatenation): ...
class ConvTranspose2d(Convolution): ...
class ReciprocalSquareRoot(Unary): ...
class Log(Unary): ...
class Gelu(Unary): ...
class Tanh(Unary): ...
class Exp(Unary): ...
class Sin(Unary): ...
class Copy(Unary): ...
class Cos(Unary): ...
# fmt: on


class Bounds(FlatTable):
    low: F32 = 0.0
    high: F32 = 0.0


class Node(FlatTable):
    kind: NodeKind | None = None
    debug_handle: U32 = 0
    bounds: Bounds | None = None


class Buffer(FlatTable):
    storage: Annotated[Blob, Align(16)] = b""


class ConstantData(FlatTable):
    offset: U64 = 0
    size: U64 = 0
    named_key: str | None = None


class Graph(FlatTable):
    version: str = ""
    nodes: list[Node] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    num_externs: U32 = 0
    input_ids: list[U32] = field(default_factory=list)
    output_ids: list[U32] = field(default_factory=list)
    constant_buffer: list[Buffer] = field(default_factory=list)
    mem_buffer_sizes: list[U32] = field(default_factory=list)
    constant_data: list[ConstantData] = field(default_factory=list)
