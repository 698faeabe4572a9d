"""The payload of an XNNPACK delegate: a header, the graph, and a region for constants."""

import struct
from dataclasses import dataclass, field
from typing import TypeVar

from rushlight.errors import LoadError
from rushlight.schema import codec, xnnpack
from rushlight.schema.fields import U32

T = TypeVar("T")

# The magic, the header's length, and the offset and size of the graph and of the constant region.
_HEADER = struct.Struct("<4x4sHIIIQ")
_MAGIC = b"XH00"
_OLD_IDENTIFIER = b"XN00"
_ALIGNMENT = 16


@dataclass
class _Constants:
    """A Graph, with the other fields declared as their bare offsets so that they are never followed."""

    version: U32 = 0
    nodes: U32 = 0
    values: U32 = 0
    num_externs: U32 = 0
    input_ids: U32 = 0
    output_ids: U32 = 0
    constant_buffer: list[xnnpack.Buffer] = field(default_factory=list)
    mem_buffer_sizes: U32 = 0
    constant_data: list[xnnpack.ConstantData] = field(default_factory=list)


def pack(graph: xnnpack.Graph, constants: bytes = b"") -> bytes:
    tables = codec.encode(graph, xnnpack.IDENTIFIER)
    start = _aligned(_HEADER.size)
    end = _aligned(start + len(tables))
    header = _HEADER.pack(_MAGIC, _HEADER.size, start, len(tables), end, len(constants))
    return (header.ljust(start, b"\0") + tables).ljust(end, b"\0") + constants


def unpack(payload: bytes | memoryview) -> xnnpack.Graph:
    """Raises LoadError if the payload is damaged, or has a kind of node that is newer than this release."""
    return _decode(xnnpack.Graph, payload)


def constants(payload: bytes | memoryview) -> list[xnnpack.ConstantData]:
    """The weights that the payload holds or names. Its nodes are not read, so they may be of any kind."""
    graph = _decode(_Constants, payload)
    inline = [xnnpack.ConstantData(number, len(buffer.storage)) for number, buffer in enumerate(graph.constant_buffer)]
    return (graph.constant_data or inline)[1:]


def _decode(root: type[T], payload: bytes | memoryview) -> T:
    tables = memoryview(payload)
    if tables[4:8] == _MAGIC:
        if len(tables) < _HEADER.size:
            raise LoadError(f"an XNNPACK payload of {len(tables)} bytes ends inside its header")
        _, _, start, size, _, _ = _HEADER.unpack_from(tables)
        tables = tables[start : start + size]
    identifier = _OLD_IDENTIFIER if tables[4:8] == _OLD_IDENTIFIER else xnnpack.IDENTIFIER
    return codec.decode(root, tables, identifier)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
