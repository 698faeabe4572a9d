"""Finds the weights that an XNNPACK delegate's payload holds or names."""

import struct
from dataclasses import dataclass, field

from rushlight.schema import codec
from rushlight.schema.fields import U32, U64

BACKEND_ID = "XnnpackBackend"

# Magic, then the offset and size of the graph.
_HEADER = struct.Struct("<4x4s2xII")
_MAGIC = b"XH00"
_IDENTIFIERS = (b"XN00", b"XN01")


@dataclass
class Constant:
    offset: U64 = 0
    size: U64 = 0
    named_key: str = ""  # empty if the bytes are in the payload


@dataclass
class XNNGraph:
    """The graph's root. What sizes do not need is declared as its bare offset, so that it is never read."""

    version: U32 = 0
    xnodes: U32 = 0
    xvalues: U32 = 0
    num_externs: U32 = 0
    input_ids: U32 = 0
    output_ids: U32 = 0
    constant_buffer: U32 = 0
    mem_buffer_sizes: U32 = 0
    constant_data: list[Constant] = field(default_factory=list)


def constants(payload: memoryview) -> list[Constant]:
    """Nothing for a payload in a layout that we do not know."""
    if len(payload) < _HEADER.size:
        return []
    magic, offset, size = _HEADER.unpack_from(payload)
    graph = payload[offset : offset + size]
    identifier = bytes(graph[4:8])
    if magic != _MAGIC or identifier not in _IDENTIFIERS:
        return []
    return codec.decode(XNNGraph, graph, identifier).constant_data[1:]
