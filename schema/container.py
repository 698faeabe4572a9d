"""The layout of .pte and .ptd files: a flatbuffer with a header in it, and then aligned segments."""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rushlight.errors import LoadError
from rushlight.schema import checksum, codec, debug, flat_tensor, metadata
from rushlight.schema.flat_tensor import FlatTensor
from rushlight.schema.program import IDENTIFIER, BackendDelegateInlineData, DataSegment, Program

if TYPE_CHECKING:
    from numpy.typing import NDArray

    # Its bytes are those of its chunks, end to end. An array must be C-contiguous.
    Segment = Sequence[bytes | bytearray | memoryview | NDArray[Any]]

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_START_SIZE = 4096
_HEADER_START = 8
SEGMENT_ALIGNMENT = 128
# Magic, header length, end of the flatbuffer, segment base, and bytes of segment data, which older files lack.
_PROGRAM_HEADER = struct.Struct("<4sIQQQ")
_OLD_PROGRAM_HEADER = struct.Struct("<4sIQQ")
_PROGRAM_MAGIC = b"eh00"
# Magic, header length, padded header length, size of the flatbuffer without that, segment base, bytes of segment data.
_DATA_HEADER = struct.Struct("<4sIQQQQ")
_DATA_MAGIC = b"FH01"
_PADDED_DATA_HEADER = 48
_RESERVED = checksum.END - _HEADER_START


@dataclass(frozen=True)
class Excerpt:
    """A segment that has no bytes of its own, but some of an earlier one's."""

    segment: int
    offset: int
    size: int


def pack_program(
    program: Program,
    segments: Sequence[Segment | Excerpt],
    *,
    alignment: int = SEGMENT_ALIGNMENT,
    delegate_alignment: int = 16,
) -> list[bytes | memoryview]:
    """Fill in `program.segments`, and return the chunks of the .pte file in order. Segments are not copied.

    `delegate_alignment` is that of the payloads in `program.backend_delegate_data`.
    """
    program.segments, chunks = _place(segments, alignment)
    size = sum(map(len, chunks))
    body = codec.encode(
        program, IDENTIFIER, reserve=_RESERVED, alignments={BackendDelegateInlineData: delegate_alignment}
    )
    if size:
        base = _round_up(len(body), alignment)
        body = _with_header(
            body, _PROGRAM_HEADER.pack(_PROGRAM_MAGIC, _PROGRAM_HEADER.size, len(body), base, size), base
        )
    return checksum.with_checksum(body, chunks)


def pack_data(data: FlatTensor, segments: Sequence[Segment]) -> list[bytes | memoryview]:
    """Fill in `data.segments`, and return the chunks of the .ptd file in order. Segments are not copied."""
    data.segments, chunks = _place(segments, SEGMENT_ALIGNMENT)
    body = codec.encode(data, flat_tensor.IDENTIFIER, reserve=_RESERVED)
    base = _round_up(len(body), SEGMENT_ALIGNMENT)
    sizes = (_PADDED_DATA_HEADER, len(body) - _PADDED_DATA_HEADER, base, sum(map(len, chunks)))
    header = _DATA_HEADER.pack(_DATA_MAGIC, _DATA_HEADER.size, *sizes)
    return checksum.with_checksum(_with_header(body, header, base), chunks)


def _round_up(size: int, alignment: int) -> int:
    return size + -size % alignment


def _with_header(body: bytes, header: bytes, padded_size: int) -> bytes:
    return (body[:_HEADER_START] + header + body[_HEADER_START + len(header) :]).ljust(padded_size, b"\0")


def _place(segments: Sequence[Segment | Excerpt], alignment: int) -> tuple[list[DataSegment], list[bytes | memoryview]]:
    places: list[DataSegment] = []
    chunks: list[bytes | memoryview] = []
    end = 0
    for segment in segments:
        if isinstance(segment, Excerpt):
            places.append(DataSegment(places[segment.segment].offset + segment.offset, segment.size))
            continue
        start = _round_up(end, alignment)
        if start > end:
            chunks.append(bytes(start - end))
        views = [memoryview(chunk) for chunk in segment]  # type: ignore[arg-type, unused-ignore]
        chunks += [view.cast("B") for view in views if view.nbytes]
        places.append(DataSegment(start, sum(view.nbytes for view in views)))
        end = start + places[-1].size
    return places, chunks


@dataclass(frozen=True)
class Container:
    """A file's parts, as views of its bytes."""

    buffer: memoryview
    flatbuffer_size: int  # with the header
    segment_base: int
    segments: list[memoryview]
    named_data: dict[str, memoryview]


@dataclass(frozen=True)
class ProgramFile(Container):
    program: Program

    def read_metadata(self) -> metadata.Metadata | None:
        record = self.named_data.get(metadata.KEY)
        return None if record is None else codec.decode(metadata.Metadata, record, metadata.IDENTIFIER)

    def read_debug(self) -> debug.DebugData | None:
        record = self.named_data.get(debug.KEY)
        return None if record is None else codec.decode(debug.DebugData, record, debug.IDENTIFIER)


@dataclass(frozen=True)
class DataFile(Container):
    flat_tensor: FlatTensor


def view_of(source: Source) -> memoryview:
    """The given bytes, or a read-only mapping of the file at the given path.

    On Windows it is a copy, since nobody could replace a mapped file there.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return memoryview(source).cast("B")
    if not isinstance(source, str | os.PathLike):
        raise LoadError(f"expected a path or bytes, got {type(source).__name__}")
    with _opened(Path(source)) as file:
        if sys.platform == "win32":
            return memoryview(file.read())
        is_empty = os.fstat(file.fileno()).st_size == 0
        return memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def start_of(path: Path) -> bytes:
    """Enough of a file to tell its kind."""
    with _opened(path) as file:
        return file.read(_START_SIZE)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise LoadError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from None


def release_pages(view: memoryview) -> None:
    """Keeps a mapped file from counting against the process as it is read, where the system can."""
    if isinstance(view.obj, mmap.mmap) and memoryview(view.obj).readonly and hasattr(mmap, "MADV_DONTNEED"):
        view.obj.madvise(mmap.MADV_DONTNEED)


def copy_of(source: Source) -> memoryview:
    """As `view_of`, for a reader that outlasts its call: a mapping would change if the file were overwritten."""
    view = view_of(source)
    is_mapped = isinstance(source, str | os.PathLike) and isinstance(view.obj, mmap.mmap)
    return memoryview(view.tobytes()) if is_mapped else view


def read_program(source: Source) -> ProgramFile:
    """Read a .pte file's tables. For one from outside, `rushlight.runtime.files` checks its checksum first."""
    buffer = view_of(source)
    codec.check_identifier(buffer, IDENTIFIER, ".pte file")
    end, base = len(buffer), 0
    if buffer[_HEADER_START : _HEADER_START + 4] == _PROGRAM_MAGIC:
        end, base = _read_header(buffer, _OLD_PROGRAM_HEADER)
    program = codec.decode(Program, _flatbuffer(buffer, end), IDENTIFIER)
    return ProgramFile(buffer, end, base, *_read_segments(buffer, end, base, program), program)


def read_data(source: Source) -> DataFile:
    """Read a .ptd file's tables. For one from outside, `rushlight.runtime.files` checks its checksum first."""
    buffer = view_of(source)
    codec.check_identifier(buffer, flat_tensor.IDENTIFIER, ".ptd file")
    magic = bytes(buffer[_HEADER_START : _HEADER_START + 4])
    if magic != _DATA_MAGIC:
        raise LoadError(f"expected the header {_DATA_MAGIC!r} at byte {_HEADER_START} of a .ptd file, found {magic!r}")
    padded_header, size, base, _ = _read_header(buffer, _DATA_HEADER)
    end = padded_header + size
    data = codec.decode(FlatTensor, _flatbuffer(buffer, end), flat_tensor.IDENTIFIER)
    return DataFile(buffer, end, base, *_read_segments(buffer, end, base, data), data)


def _read_header(buffer: memoryview, header: struct.Struct) -> list[int]:
    _, length, *values = header.unpack_from(_flatbuffer(buffer, _HEADER_START + header.size), _HEADER_START)
    if length < header.size:
        raise LoadError(f"the file is damaged: expected a header of at least {header.size} bytes, found {length}")
    return values


def _flatbuffer(buffer: memoryview, end: int) -> memoryview:
    if end > len(buffer):
        raise LoadError(f"the file is truncated: expected at least {end} bytes, found {len(buffer)}")
    return buffer[:end]


def _read_segments(
    buffer: memoryview, end: int, base: int, root: Program | FlatTensor
) -> tuple[list[memoryview], dict[str, memoryview]]:
    segments = []
    for index, segment in enumerate(root.segments):
        start, stop = base + segment.offset, base + segment.offset + segment.size
        if segment.size and base < end:
            raise LoadError(f"the file is damaged: segments start at byte {base}, within its {end} bytes of tables")
        if segment.size and stop > len(buffer):
            raise LoadError(f"the file is truncated: segment {index} ends at byte {stop}, the file at {len(buffer)}")
        segments.append(buffer[start:stop])
    for entry in root.named_data:
        if entry.segment_index >= len(segments):
            raise LoadError(
                f"the file is damaged: {entry.key!r} is in segment {entry.segment_index} of {len(segments)}"
            )
    return segments, {entry.key: segments[entry.segment_index] for entry in root.named_data}
