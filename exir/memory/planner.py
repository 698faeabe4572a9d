"""Places tensors in one arena, so that those whose lifetimes do not overlap share bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class Buffer:
    size: int
    # The first and the last instruction that need its contents.
    first: int
    last: int
    offset: int = 0
    # Those whose bytes it may take, if its first instruction is their last.
    may_overwrite: list["Buffer"] = field(default_factory=list)


def plan(buffers: Sequence[Buffer], alignment: int) -> int:
    """Set each buffer's offset, and return the arena's size."""
    places: dict[Buffer, Buffer] = {}
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        dying = (other for other in buffer.may_overwrite if other.last == buffer.first)
        place = places[buffer] = next(map(places.get, dying), None) or Buffer(0, buffer.first, buffer.last)
        place.size, place.last = max(place.size, buffer.size), buffer.last
    total = _spread(list(dict.fromkeys(places.values())), alignment)
    for buffer, place in places.items():
        buffer.offset = place.offset
    return total


def _spread(buffers: Sequence[Buffer], alignment: int) -> int:
    """The largest go first, each into the lowest gap."""
    order = sorted(buffers, key=lambda buffer: -buffer.size)
    firsts, lasts = np.array([buffer.first for buffer in order]), np.array([buffer.last for buffer in order])
    starts, ends = np.zeros(len(order), np.int64), np.zeros(len(order), np.int64)
    for placed, buffer in enumerate(order):
        size = buffer.size + -buffer.size % alignment
        rivals = np.flatnonzero((firsts[:placed] <= buffer.last) & (lasts[:placed] >= buffer.first))
        rivals = rivals[np.argsort(starts[rivals], kind="stable")]
        gap_starts = np.concatenate([[0], np.maximum.accumulate(ends[rivals])])
        fits = np.append(starts[rivals] - gap_starts[:-1] >= size, True)
        buffer.offset = int(gap_starts[fits.argmax()])
        starts[placed], ends[placed] = buffer.offset, buffer.offset + size
    return int(ends.max(initial=0))
