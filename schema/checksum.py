"""Writes the checksum of a .pte or .ptd file. runtime/loader/checksum.h describes it, and has its one reader."""

import struct
import zlib
from collections.abc import Sequence

# The mark, the file's length, and the CRC-32 of all its other bytes.
_FIELDS = struct.Struct("<8sQI")
_MARK = b"RLITCRC1"
_START = 56
_CRC_START = _START + _FIELDS.size - 4
# The tables start here.
END = 80


def with_checksum(head: bytes, rest: Sequence[bytes | memoryview]) -> list[bytes | memoryview]:
    """The chunks of a file whose first chunk has left room for it."""
    length = len(head) + sum(map(len, rest))
    before = head[:_START] + _FIELDS.pack(_MARK, length, 0)[:-4]
    after = head[_CRC_START + 4 :]
    crc = 0
    for chunk in (before, after, *rest):
        crc = zlib.crc32(chunk, crc)
    return [before + crc.to_bytes(4, "little") + after, *rest]
