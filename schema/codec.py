"""FlatBuffers to and from the dataclasses that `fields` describes.

The `flatbuffers` package checks nothing that it reads, and makes several Python calls for each field. Here a table
is written with one `struct` call, through a layout that is worked out once for each combination of present fields.
"""

import functools
import gc
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rushlight.errors import ExportError, LoadError
from rushlight.schema.fields import Bytes, Kind, Scalar, Table, Text, Union, Vector, fields_of, size_of
from rushlight.schema.reader import MalformedError, Reader

T = TypeVar("T")

_MAX_SIZE = 2**31 - 1
_U32 = struct.Struct("<I")


def encode(root: object, identifier: bytes, *, reserve: int = 0, alignments: Mapping[type, int] | None = None) -> bytes:
    """Serialize `root`. Equal objects give equal bytes.

    `reserve` leaves that many zero bytes after the identifier, for a file header. `alignments` raises the alignment
    of the byte vectors in the given tables.
    """
    writer = _Writer(bytes(4) + identifier + bytes(reserve), alignments or {})
    _U32.pack_into(writer.out, 0, writer.table(type(root))(root))
    return bytes(writer.out)


def decode(cls: type[T], buffer: bytes | bytearray | memoryview, identifier: bytes) -> T:
    """Read a `cls` from `buffer`, or raise LoadError. Time and memory are linear in the buffer's size."""
    view = memoryview(buffer)
    check_identifier(view, identifier, cls.__name__)
    # The result has no cycles, and searching it for them as it grows would take a third of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        root: T = Reader(view).root(cls)
    except (UnicodeDecodeError, MalformedError) as error:
        raise LoadError(f"the {cls.__name__} is truncated or damaged: {error}") from None
    finally:
        if collecting:
            gc.enable()
    return root


def check_identifier(buffer: memoryview, identifier: bytes, what: str) -> None:
    found = bytes(buffer[4:8])
    if found != identifier:
        came = repr(found) if len(buffer) >= 8 else f"only {len(buffer)} bytes"
        raise LoadError(f"not a {what}: expected the identifier {identifier!r} at byte 4, found {came}")


class _WriteLayout(NamedTuple):
    vtable: bytes
    packer: struct.Struct  # the distance to the vtable, then the present fields from widest to narrowest
    alignment: int
    order: tuple[int, ...]  # of the present fields in `packer`, as indices of fields; -1 - i is the tag of union i
    offsets: dict[int, int]


@functools.cache
def _write_layout(cls: type, present: tuple[bool, ...]) -> _WriteLayout:
    cells = []
    for index, field in enumerate(fields_of(cls)):
        if present[index]:
            cells.append((index, field.slot, field.code))
            if isinstance(field.kind, Union):
                cells.append((-1 - index, field.slot - 1, "B"))
    cells.sort(key=lambda cell: -size_of(cell[2]))
    slots = [0] * (1 + max((slot for _, slot, _ in cells), default=-1))
    offsets, codes = {}, "i"
    for index, slot, code in cells:
        slots[slot] = offsets[index] = size_of(codes)
        codes += code
    vtable = struct.pack(f"<{2 + len(slots)}H", 4 + 2 * len(slots), size_of(codes), *slots)
    alignment = max(map(size_of, codes))
    return _WriteLayout(vtable, struct.Struct("<" + codes), alignment, tuple(offsets), offsets)


_Write = Callable[[Any], int]  # appends a value and returns its position


class _Writer:
    """Appends each object before its children, so that all offsets point forward."""

    def __init__(self, start: bytes, alignments: Mapping[type, int]) -> None:
        self.out = bytearray(start)
        self._alignments = alignments
        self._vtables: dict[bytes, int] = {}

    def table(self, cls: type) -> _Write:
        out, fields = self.out, fields_of(cls)
        names = [field.name for field in fields]
        # Floats are always written, since -0.0 equals its default.
        omitted = [f.default if isinstance(f.kind, Scalar) and f.code not in "fd" else None for f in fields]
        children = [(i, self._child(f.kind, cls)) for i, f in enumerate(fields) if not isinstance(f.kind, Scalar)]
        tags = {
            -1 - index: {member: tag for tag, member in enumerate(field.kind.members, 1)}
            for index, field in enumerate(fields)
            if isinstance(field.kind, Union)
        }
        scalars = {index for index, field in enumerate(fields) if isinstance(field.kind, Scalar)}

        def write(table: object) -> int:
            if not isinstance(table, cls):
                raise ExportError(f"expected a {cls.__name__}, got {type(table).__name__}")
            try:
                values = [getattr(table, name) for name in names]
                present = [v is not None and (o is None or bool(v != o)) for v, o in zip(values, omitted, strict=True)]
                layout = _write_layout(cls, tuple(present))
                vtable = self._vtables.get(layout.vtable) or self._add_vtable(layout.vtable)
                position = self._align(layout.alignment)
                cells = [
                    values[i] if i in scalars else 0 if i >= 0 else tags[i].get(type(values[-1 - i]), 0)
                    for i in layout.order
                ]
                out.extend(layout.packer.pack(position - vtable, *cells))
                for index, write_child in children:
                    if present[index]:
                        at = position + layout.offsets[index]
                        _U32.pack_into(out, at, write_child(values[index]) - at)
            except (struct.error, OverflowError, TypeError, UnicodeEncodeError) as error:
                raise ExportError(f"a value does not fit its field of {cls.__name__}: {error}") from None
            return position

        return write

    def _child(self, kind: Kind, owner: type) -> _Write:
        match kind:
            case Text():
                return lambda text: self._bytes(str.encode(text), 1, b"\0")
            case Bytes(alignment):
                multiple = max(alignment, self._alignments.get(owner, 1))
                return lambda data: self._bytes(data, multiple)
            case Table(cls):
                return self.table(cls)
            case Union(members):
                return functools.partial(self._member, {member: self.table(member) for member in members})
            case Vector(Scalar(code)):
                return functools.partial(self._scalars, code, max(4, size_of(code)))
            case Vector(element):
                return functools.partial(self._objects, self._child(element, owner))
        raise AssertionError(kind)

    def _align(self, multiple: int) -> int:
        """Pad for an object whose content follows a first word of four bytes, and return its position."""
        self.out += bytes(-(len(self.out) + 4) % multiple)
        return len(self.out)

    def _add_vtable(self, vtable: bytes) -> int:
        self._vtables[vtable] = position = self._align(2)
        self.out += vtable
        return position

    def _member(self, writers: dict[type, _Write], value: object) -> int:
        if type(value) not in writers:
            expected = ", ".join(member.__name__ for member in writers)
            raise ExportError(f"expected one of {expected}, got {type(value).__name__}")
        return writers[type(value)](value)

    def _bytes(self, data: bytes | memoryview, multiple: int, end: bytes = b"") -> int:
        view, position = memoryview(data), self._align(max(4, multiple))
        if position + view.nbytes > _MAX_SIZE:
            raise ExportError(f"a flatbuffer holds at most 2 GiB, and this needs {position + view.nbytes} bytes")
        self.out += _U32.pack(view.nbytes)
        self.out += view
        self.out += end
        return position

    def _scalars(self, code: str, multiple: int, items: Sequence[object]) -> int:
        position = self._align(multiple)
        self.out += struct.pack(f"<I{len(items)}{code}", len(items), *items)
        return position

    def _objects(self, write: _Write, items: Sequence[object]) -> int:
        position = self._align(4)
        self.out += _U32.pack(len(items)) + bytes(4 * len(items))
        for number, item in enumerate(items, 1):
            at = position + 4 * number
            _U32.pack_into(self.out, at, write(item) - at)
        return position
