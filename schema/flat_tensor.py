"""The tables of flat_tensor.fbs, which explains them."""

from dataclasses import field

from rushlight.schema.fields import I32, U8, U32, FlatTable
from rushlight.schema.program import DataSegment, ScalarType

IDENTIFIER = b"FT01"
# A file with this entry is a checkpoint.
CHECKPOINT_KEY = "rushlight/checkpoint"


class TensorLayout(FlatTable):
    scalar_type: ScalarType = ScalarType.BYTE
    sizes: list[I32] = field(default_factory=list)
    dim_order: list[U8] = field(default_factory=list)


class NamedData(FlatTable):
    key: str = ""
    segment_index: U32 = 0
    tensor_layout: TensorLayout | None = None


class FlatTensor(FlatTable):
    version: U32 = 0
    segments: list[DataSegment] = field(default_factory=list)
    named_data: list[NamedData] = field(default_factory=list)
