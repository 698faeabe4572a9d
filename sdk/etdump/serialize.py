"""The early ETDump data model to and from its FlatBuffers bytes."""

from rushlight.errors import LoadError
from rushlight.schema import codec
from rushlight.schema.etdump import IDENTIFIER
from rushlight.sdk.etdump.schema import ETDump

__all__ = ["deserialize_from_etdump", "serialize_to_etdump"]


def serialize_to_etdump(etdump: ETDump) -> bytes:
    """The bytes of a dump in the early form."""
    return codec.encode(etdump, IDENTIFIER)


def deserialize_from_etdump(data: bytes | bytearray | memoryview) -> ETDump:
    """Reads a dump in the early form, or raises LoadError."""
    if data[4:8] != IDENTIFIER and data[8:12] == IDENTIFIER:
        raise LoadError("expected an early ETDump, got a current one: read it with rushlight.sdk.inspector.Inspector")
    return codec.decode(ETDump, data, IDENTIFIER)
