"""How a dataclass describes a FlatBuffers table: its fields are the table's, in slot order.

| Annotation                      | Field                                     |
|---------------------------------|-------------------------------------------|
| `I8` ... `U64`, `F32`           | that scalar                               |
| `bool`, `float`, an `IntEnum`   | bool, double, an enum over bytes          |
| `str`                           | string                                    |
| `bytes`                         | [ubyte], copied when read                 |
| `Annotated[Blob, Align(n)]`     | [ubyte] (force_align: n), read as a view  |
| `list[T]`                       | [T]                                       |
| `Table | None`                  | a table                                   |
| `A | B | None`                  | a union, with tags from 1 in that order   |
| `Choice | None`                 | the same, of that class's descendants     |

None is written as an absent field, and an absent field is read as the field's default.
"""

import dataclasses
import functools
import struct
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from types import NoneType, UnionType
from typing import Annotated, Any

# The annotation is the scalar's `struct` code.
I8 = Annotated[int, "b"]
U8 = Annotated[int, "B"]
U16 = Annotated[int, "H"]
I32 = Annotated[int, "i"]
U32 = Annotated[int, "I"]
I64 = Annotated[int, "q"]
U64 = Annotated[int, "Q"]
F32 = Annotated[float, "f"]

Blob = bytes | memoryview


@typing.dataclass_transform(field_specifiers=(dataclasses.field,))
class _Slotted(type):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        made: Any = super().__new__(cls, name, bases, namespace)
        is_done = "__slots__" in namespace or getattr(made, "__dataclass_fields__", None)
        return made if is_done else dataclass(slots=True)(made)


class FlatTable(metaclass=_Slotted):
    """A subclass is a dataclass with slots. A subclass of that adds no fields: it is another tag in a union."""


class Choice(FlatTable):
    """A subclass stands for a union of its last descendants, with tags in the order of their definitions."""


class ShortEnum(IntEnum):
    """An enum over shorts."""


@dataclass(frozen=True)
class Align:
    """The first byte of the vector is on a multiple of this."""

    multiple: int


@dataclass(frozen=True)
class Scalar:
    code: str
    enum: type[IntEnum] | None = None


@dataclass(frozen=True)
class Text:
    pass


@dataclass(frozen=True)
class Bytes:
    alignment: int
    copied: bool


@dataclass(frozen=True)
class Table:
    cls: type


@dataclass(frozen=True)
class Vector:
    element: Scalar | Text | Table


@dataclass(frozen=True)
class Union:
    members: tuple[type, ...]


Kind = Scalar | Text | Bytes | Table | Vector | Union


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    slot: int  # a union's tag is in the slot before
    default: Any
    default_factory: Callable[[], Any] | None

    @property
    def code(self) -> str:
        """The `struct` code of what the table itself holds: the scalar, or an offset."""
        return self.kind.code if isinstance(self.kind, Scalar) else "I"


def size_of(code: str) -> int:
    return struct.calcsize("<" + code)


@functools.cache
def fields_of(cls: type) -> tuple[Field, ...]:
    hints = typing.get_type_hints(cls, include_extras=True)
    fields = []
    slot = -1
    for field in dataclasses.fields(cls):
        kind = _kind_of(hints[field.name])
        slot += 2 if isinstance(kind, Union) else 1
        factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
        fields.append(Field(field.name, kind, slot, None if factory else field.default, factory))
    return tuple(fields)


_PLAIN: dict[type, Kind] = {bool: Scalar("?"), float: Scalar("d"), str: Text(), bytes: Bytes(1, copied=True)}


def _kind_of(hint: Any) -> Kind:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return Bytes(args[1].multiple, copied=False) if isinstance(args[1], Align) else Scalar(args[1])
    if origin is list:
        element = _kind_of(args[0])
        assert isinstance(element, Scalar | Text | Table), hint
        return Vector(element)
    if origin is UnionType:
        members = tuple(arg for arg in args if arg is not NoneType)
        return Union(members) if len(members) > 1 else _kind_of(members[0])
    if Choice in hint.__bases__:
        family = [cls for cls in vars(sys.modules[hint.__module__]).values() if hint in getattr(cls, "__mro__", ())]
        return Union(tuple(cls for cls in family if not any(cls in other.__bases__ for other in family)))
    if dataclasses.is_dataclass(hint):
        return Table(typing.cast(type, hint))
    if issubclass(hint, IntEnum):
        return Scalar("h" if issubclass(hint, ShortEnum) else "b", hint)
    return _PLAIN[hint]
