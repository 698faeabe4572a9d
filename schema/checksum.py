"""The checksum of a .pte or .ptd file. It lies between the header and the tables, where other runtimes do not look."""

import mmap
import struct
import zlib
from collections.abc import Sequence

from rushlight.errors import LoadError

# The mark, the file's length, and the CRC-32 of all its other bytes.
_FIELDS = struct.Struct("<8sQI")
_MARK = b"RLITCRC1"
_START = 56
_CRC_START = _START + _FIELDS.size - 4
# The tables start here.
END = 80
_PIECE = 1 << 24


def with_checksum(head: bytes, rest: Sequence[bytes | memoryview]) -> list[bytes | memoryview]:
    """The chunks of a file whose first chunk has left room for it."""
    length = len(head) + sum(map(len, rest))
    before = head[:_START] + _FIELDS.pack(_MARK, length, 0)[:-4]
    after = head[_CRC_START + 4 :]
    crc = 0
    for chunk in (before, after, *rest):
        crc = zlib.crc32(chunk, crc)
    return [before + crc.to_bytes(4, "little") + after, *rest]


def check(buffer: memoryview) -> None:
    """ExecuTorch's files, and those of release 0.1.0, have no checksum."""
    # Either half of the mark will do, so that damage to the mark does not switch the check off.
    if len(buffer) < END or (buffer[_START:][:4] != _MARK[:4] and buffer[_START:][4:8] != _MARK[4:]):
        return
    _, length, expected = _FIELDS.unpack_from(buffer, _START)
    if length > len(buffer):
        raise LoadError(f"the file is truncated or damaged: expected {length} bytes, found {len(buffer)}")
    crc = zlib.crc32(buffer[:_CRC_START])
    for start in range(0, length, _PIECE):
        crc = zlib.crc32(buffer[max(start, _CRC_START + 4) : min(start + _PIECE, length)], crc)
        if isinstance(buffer.obj, mmap.mmap) and buffer.readonly:
            buffer.obj.madvise(mmap.MADV_DONTNEED)  # A report on a large file should not hold it in memory.
    if crc != expected:
        raise LoadError("the file is damaged: its checksum does not match its contents; copy or download it again")
