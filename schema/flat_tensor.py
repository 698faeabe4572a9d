"""The tables of flat_tensor.fbs, which explains them."""

from dataclasses import dataclass, field

from rushlight.schema.fields import I32, U8, U32
from rushlight.schema.program import DataSegment, ScalarType

IDENTIFIER = b"FT01"
# A file with this entry is a checkpoint.
CHECKPOINT_KEY = "rushlight/checkpoint"


@dataclass(slots=True)
class TensorLayout:
    scalar_type: ScalarType = ScalarType.BYTE
    sizes: list[I32] = field(default_factory=list)
    dim_order: list[U8] = field(default_factory=list)


@dataclass(slots=True)
class NamedData:
    key: str = ""
    segment_index: U32 = 0
    tensor_layout: TensorLayout | None = None


@dataclass(slots=True)
class FlatTensor:
    version: U32 = 0
    segments: list[DataSegment] = field(default_factory=list)
    named_data: list[NamedData] = field(default_factory=list)
