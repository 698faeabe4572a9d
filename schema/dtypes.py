"""The name and element size of each ScalarType. The names are PyTorch's, which NumPy shares where it has the type."""

import math

from rushlight.schema.program import ScalarType, Tensor

_TYPES = {
    ScalarType.BYTE: ("uint8", 1),
    ScalarType.CHAR: ("int8", 1),
    ScalarType.SHORT: ("int16", 2),
    ScalarType.INT: ("int32", 4),
    ScalarType.LONG: ("int64", 8),
    ScalarType.HALF: ("float16", 2),
    ScalarType.FLOAT: ("float32", 4),
    ScalarType.DOUBLE: ("float64", 8),
    ScalarType.COMPLEX_HALF: ("complex32", 4),
    ScalarType.COMPLEX_FLOAT: ("complex64", 8),
    ScalarType.COMPLEX_DOUBLE: ("complex128", 16),
    ScalarType.BOOL: ("bool", 1),
    ScalarType.QINT8: ("qint8", 1),
    ScalarType.QUINT8: ("quint8", 1),
    ScalarType.QINT32: ("qint32", 4),
    ScalarType.BFLOAT16: ("bfloat16", 2),
    ScalarType.QUINT4X2: ("quint4x2", 1),
    ScalarType.QUINT2X4: ("quint2x4", 1),
    ScalarType.BITS16: ("bits16", 2),
    ScalarType.FLOAT8E5M2: ("float8_e5m2", 1),
    ScalarType.FLOAT8E4M3FN: ("float8_e4m3fn", 1),
    ScalarType.FLOAT8E5M2FNUZ: ("float8_e5m2fnuz", 1),
    ScalarType.FLOAT8E4M3FNUZ: ("float8_e4m3fnuz", 1),
    ScalarType.UINT16: ("uint16", 2),
    ScalarType.UINT32: ("uint32", 4),
    ScalarType.UINT64: ("uint64", 8),
}

NAME = {scalar_type: name for scalar_type, (name, _) in _TYPES.items()}
ELEMENT_SIZE = {scalar_type: size for scalar_type, (_, size) in _TYPES.items()}
BY_NAME = {name: scalar_type for scalar_type, name in NAME.items()}


def num_bytes(tensor: Tensor) -> int:
    """The size of a tensor's data, at the upper bound if its shape is dynamic."""
    return math.prod(tensor.sizes) * ELEMENT_SIZE[tensor.scalar_type]
