"""Reads a flatbuffer into dataclasses, and checks every offset and count on the way.

It goes breadth first: one field is read from all the tables of a level at once, with NumPy. So a million events cost
hardly more than their million objects.
"""

import itertools
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.schema.fields import Bytes, Field, Kind, Scalar, Table, Text, Union, Vector, fields_of, size_of

_Positions = NDArray[np.int64]


class MalformedError(Exception):
    pass


class Reader:
    def __init__(self, view: memoryview) -> None:
        self._view = view
        # Offsets may share a target, so a small buffer can describe a huge tree. Each vector's bytes are paid from
        # this whenever it is built. Strings and byte vectors are built once for each field that has them.
        self._budget = 4 * len(view) + 65536

    def root(self, cls: type) -> Any:
        return self._values(Table(cls), np.zeros(1, np.int64))[0]

    def _values(self, kind: Kind, cells: _Positions) -> list[Any]:
        """What each cell holds or points at."""
        match kind:
            case Scalar(code, enum):
                numbers: list[Any] = self._gather(code, cells).tolist()
                return _members(enum, numbers) if enum else numbers
            case Table(cls):
                return self._tables(cls, self._follow(cells))
            case Vector(element):
                return self._vectors(element, self._follow(cells))
            case Text() | Bytes():
                return self._byte_vectors(kind, self._follow(cells))
        raise AssertionError(kind)

    def _gather(self, code: str, positions: _Positions) -> NDArray[Any]:
        places = len(self._view) - size_of(code) + 1
        # As unsigned numbers, negative positions are too large as well.
        if len(positions) and positions.view(np.uint64).max() >= max(places, 0):
            raise MalformedError(f"it points outside its {len(self._view)} bytes")
        # A scalar starts at every byte of this view, so that positions index it.
        scalars = np.ndarray(max(places, 0), "B" if code == "?" else "<" + code, self._view, strides=1)[positions]
        return scalars != 0 if code == "?" else scalars

    def _follow(self, cells: _Positions) -> _Positions:
        return cells + self._gather("I", cells).astype(np.int64)

    def _tables(self, cls: type, positions: _Positions) -> list[Any]:
        fields = fields_of(cls)
        vtables, which = np.unique(positions - self._gather("i", positions), return_inverse=True)
        slots = self._slots(vtables, fields[-1].slot + 1 if fields else 0)
        used = np.count_nonzero(slots, axis=0).tolist()
        columns: list[Iterable[Any]] = []
        for field in fields:
            if not used[field.slot]:
                columns.append(itertools.islice(_defaults(field), len(positions)))
                continue
            offsets = slots[which, field.slot]
            present = offsets != 0
            if isinstance(field.kind, Union):
                tag_offsets = slots[which, field.slot - 1]
                tags = np.where(present & (tag_offsets != 0), self._gather("B", positions + tag_offsets), 0)
                columns.append(self._unions(field, tags, positions + offsets))
            else:
                values = self._values(field.kind, (positions + offsets)[present])
                columns.append(
                    values
                    if len(values) == len(positions)
                    else _merged({0: _defaults(field), 1: iter(values)}, present)
                )
        return list(map(cls, *columns)) if columns else [cls() for _ in positions]

    def _slots(self, vtables: _Positions, count: int) -> _Positions:
        """For each vtable, the offsets of a table's first `count` fields: 0 for one that is absent."""
        cells = 4 + 2 * np.arange(count)  # after the vtable's own size and the table's
        stored = cells + 2 <= self._gather("H", vtables)[:, None]
        slots = np.zeros(stored.shape, np.int64)
        slots[stored] = self._gather("H", (vtables[:, None] + cells)[stored])
        return slots

    def _unions(self, field: Field, tags: NDArray[Any], cells: _Positions) -> Iterable[Any]:
        assert isinstance(field.kind, Union)
        members = field.kind.members
        if tags.max() > len(members):
            raise MalformedError(f"`{field.name}` has the tag {tags.max()}, and the last known one is {len(members)}")
        found = {
            tag: iter(self._values(Table(members[tag - 1]), cells[tags == tag])) for tag in set(tags.tolist()) - {0}
        }
        return _merged({0: _defaults(field), **found}, tags)

    def _counts(self, positions: _Positions, element_size: int) -> _Positions:
        counts = self._gather("I", positions).astype(np.int64)
        ends = positions + 4 + counts * element_size
        if ends.max() > len(self._view):
            count, position = counts[ends.argmax()], positions[ends.argmax()]
            raise MalformedError(f"the vector of {count} items at byte {position} ends past {len(self._view)} bytes")
        self._budget -= int(counts.sum(dtype=np.float64)) * element_size
        if self._budget < 0:
            raise MalformedError(f"its {len(self._view)} bytes refer to the same objects too many times")
        return counts

    def _vectors(self, element: Scalar | Text | Table, positions: _Positions) -> list[Any]:
        size = size_of(element.code if isinstance(element, Scalar) else "I")
        counts = self._counts(positions, size)
        ends = np.cumsum(counts)
        starts = ends - counts
        cells = np.repeat(positions + 4 - size * starts, counts) + size * np.arange(ends[-1])
        items = self._values(element, cells) if len(cells) else []
        return [items[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def _byte_vectors(self, kind: Text | Bytes, positions: _Positions) -> list[Any]:
        distinct, which = np.unique(positions, return_inverse=True)
        bounds = zip((distinct + 4).tolist(), (distinct + 4 + self._counts(distinct, 1)).tolist(), strict=True)
        views = (self._view[start:end] for start, end in bounds)
        built: list[Any]
        if isinstance(kind, Text):
            built = [str(view, "utf-8") for view in views]
        else:
            built = list(map(bytes, views) if kind.copied else views)
        return list(map(built.__getitem__, which.tolist()))


def _defaults(field: Field) -> Iterator[Any]:
    if field.default_factory:
        return itertools.starmap(field.default_factory, itertools.repeat(()))
    return itertools.repeat(field.default)


def _merged(sources: dict[int, Iterator[Any]], choices: NDArray[Any]) -> Iterator[Any]:
    """For each choice, the next item of the source that it names."""
    return map(next, map(sources.__getitem__, choices.tolist()))


def _members(enum: type[IntEnum], codes: list[int]) -> list[Any]:
    members = {member.value: member for member in enum}
    if unknown := set(codes) - members.keys():
        raise MalformedError(f"{min(unknown)} is not a known {enum.__name__}")
    return [members[code] for code in codes]
