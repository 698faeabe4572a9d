"""FlatBuffers to and from the dataclasses that `fields` describes.

The `flatbuffers` package checks nothing that it reads, and makes several Python calls for each field. Here a table
is one `struct` call, through a layout that is worked out once for each combination of present fields.
"""

import functools
import gc
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rushlight.errors import ExportError, LoadError
from rushlight.schema.fields import (
    Bytes,
    Kind,
    Scalar,
    Table,
    Text,
    Union,
    Vector,
    fields_of,
    size_of,
)

T = TypeVar("T")

_MAX_SIZE = 2**31 - 1
_MAX_LAYOUTS = 4096  # real files have dozens
_U32 = struct.Struct("<I")
_I32 = struct.Struct("<i")
_U16 = struct.Struct("<H")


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
        root: T = _Reader(view).table(cls)(_U32.unpack_from(view)[0])
    except struct.error:
        problem = f"it points past its {len(view)} bytes"
    except (UnicodeDecodeError, _MalformedError) as error:
        problem = str(error)
    else:
        return root
    finally:
        if collecting:
            gc.enable()
    raise LoadError(f"the {cls.__name__} is truncated or damaged: {problem}")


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


class _MalformedError(Exception):
    pass


_Read = Callable[[int], Any]  # returns the value at a position


class _Reader:
    def __init__(self, view: memoryview) -> None:
        self._view = view
        # Offsets may share a target, so a small buffer can describe a huge tree. Each vector's bytes are paid from
        # this whenever it is built. Strings and byte vectors are built once.
        self._budget = 4 * len(view) + 65536
        self._layouts = 0
        self._text = functools.cache(self._read_text)
        self._bytes = functools.cache(self._read_bytes)
        self._tables: dict[type, _Read] = {}

    def table(self, cls: type) -> _Read:
        if cls in self._tables:
            return self._tables[cls]
        view, distance = self._view, _I32.unpack_from
        by_offsets = functools.cache(functools.partial(self._layout, cls))
        by_position: dict[int, _Read] = {}

        def read(position: int) -> Any:
            vtable = position - distance(view, position)[0]
            if vtable not in by_position:
                by_position[vtable] = by_offsets(self._field_offsets(cls, vtable))
            return by_position[vtable](position)

        self._tables[cls] = read
        return read

    def _field_offsets(self, cls: type, vtable: int) -> tuple[int, ...]:
        if vtable < 0:
            raise _MalformedError(f"the vtable of a {cls.__name__} is at {vtable}")
        fields = fields_of(cls)
        known = fields[-1].slot + 1 if fields else 0
        stored = min(known, max(0, _U16.unpack_from(self._view, vtable)[0] // 2 - 2))
        return struct.unpack_from(f"<{stored}H", self._view, vtable + 4) + (0,) * (known - stored)

    def _layout(self, cls: type, offsets: tuple[int, ...]) -> _Read:
        """A reader for the tables of `cls` that have their slots at `offsets`.

        It is compiled, as a dataclass's methods are, which saves a third over a loop over the fields. Nothing from
        the buffer enters its source but those integers.
        """
        self._layouts += 1
        if self._layouts > _MAX_LAYOUTS:
            raise _MalformedError(f"its tables have more than {_MAX_LAYOUTS} different layouts")
        scope: dict[str, Any] = {"cls": cls, "view": self._view}
        cells, arguments = [], []
        for field in fields_of(cls):
            kind, at, value, helper = field.kind, offsets[field.slot], f"v{field.slot}", f"f{field.slot}"
            if not at or (isinstance(kind, Union) and not offsets[field.slot - 1]):
                scope[helper] = field.default_factory or field.default
                arguments.append(f"{helper}()" if field.default_factory else helper)
                continue
            cells.append((at, field.code, value))
            if isinstance(kind, Union):
                cells.append((offsets[field.slot - 1], "B", f"tag{field.slot}"))
                scope[helper] = self._union(field.name, kind)
                arguments.append(f"{helper}(tag{field.slot}, position + {at} + {value})")
            elif not isinstance(kind, Scalar):
                scope[helper] = self._child(kind)
                arguments.append(f"{helper}(position + {at} + {value})")
            elif kind.enum:
                scope[helper] = _enum_reader(kind.enum)
                arguments.append(f"{helper}({value})")
            else:
                arguments.append(value)
        cells.sort()
        codes = ""
        for at, code, _ in cells:
            if at < size_of(codes):
                raise _MalformedError(f"two fields of a {cls.__name__} overlap")
            codes += f"{at - size_of(codes)}x{code}"
        scope["unpack"] = struct.Struct("<" + codes).unpack_from
        stored = ", ".join(name for _, _, name in cells)
        exec(f"def read(position): [{stored}] = unpack(view, position); return cls({', '.join(arguments)})", scope)
        read: _Read = scope["read"]
        return read

    def _child(self, kind: Kind) -> _Read:
        match kind:
            case Text():
                return self._text
            case Bytes(_, copied):
                return functools.partial(self._bytes, copied)
            case Table(cls):
                return self.table(cls)
            case Vector(Scalar(code)):
                return functools.partial(self._scalars, code, size_of(code))
            case Vector(element):
                return functools.partial(self._objects, self._child(element))
        raise AssertionError(kind)

    def _union(self, name: str, union: Union) -> Callable[[int, int], Any]:
        readers = [self.table(member) for member in union.members]

        def read(tag: int, position: int) -> Any:
            if tag > len(readers):
                raise _MalformedError(f"`{name}` has the tag {tag}, and the last known one is {len(readers)}")
            return readers[tag - 1](position) if tag else None

        return read

    def _count(self, position: int, element_size: int) -> int:
        count: int = _U32.unpack_from(self._view, position)[0]
        if position + 4 + count * element_size > len(self._view):
            raise _MalformedError(f"the vector of {count} items at byte {position} ends past {len(self._view)} bytes")
        self._budget -= count * element_size
        if self._budget < 0:
            raise _MalformedError(f"its {len(self._view)} bytes refer to the same objects too many times")
        return count

    def _read_bytes(self, copied: bool, position: int) -> bytes | memoryview:
        data = self._view[position + 4 : position + 4 + self._count(position, 1)]
        return bytes(data) if copied else data

    def _read_text(self, position: int) -> str:
        return str(self._read_bytes(False, position), "utf-8")

    def _scalars(self, code: str, size: int, position: int) -> list[Any]:
        return [*struct.unpack_from(f"<{self._count(position, size)}{code}", self._view, position + 4)]

    def _objects(self, read: _Read, position: int) -> list[Any]:
        offsets = self._scalars("I", 4, position)
        return [read(position + 4 * number + offset) for number, offset in enumerate(offsets, 1)]


def _enum_reader(enum: Any) -> Callable[[int], Any]:
    members = {member.value: member for member in enum}

    def read(code: int) -> Any:
        if code not in members:
            raise _MalformedError(f"{code} is not a known {enum.__name__}")
        return members[code]

    return read
