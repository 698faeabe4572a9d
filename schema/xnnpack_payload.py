"""The payload of an XNNPACK delegate: a header, the graph, and a region for constants."""

import struct

from rushlight.errors import LoadError
from rushlight.schema import codec, xnnpack

# The magic, the header's length, and the offset and size of the graph and of the constant region.
_HEADER = struct.Struct("<4x4sHIIIQ")
_MAGIC = b"XH00"
_OLD_IDENTIFIER = b"XN00"
_ALIGNMENT = 16


def pack(graph: xnnpack.Graph, constants: bytes = b"") -> bytes:
    tables = codec.encode(graph, xnnpack.IDENTIFIER)
    start = _aligned(_HEADER.size)
    end = _aligned(start + len(tables))
    header = _HEADER.pack(_MAGIC, _HEADER.size, start, len(tables), end, len(constants))
    return (header.ljust(start, b"\0") + tables).ljust(end, b"\0") + constants


def unpack(payload: bytes | memoryview) -> xnnpack.Graph:
    """Raises LoadError if the payload is damaged, or has a kind of node that is newer than this release."""
    tables = memoryview(payload)
    if tables[4:8] == _MAGIC:
        if len(tables) < _HEADER.size:
            raise LoadError(f"an XNNPACK payload of {len(tables)} bytes ends inside its header")
        _, _, start, size, _, _ = _HEADER.unpack_from(tables)
        tables = tables[start : start + size]
    identifier = _OLD_IDENTIFIER if tables[4:8] == _OLD_IDENTIFIER else xnnpack.IDENTIFIER
    return codec.decode(xnnpack.Graph, tables, identifier)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
