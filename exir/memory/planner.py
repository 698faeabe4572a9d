"""Places tensors in one arena, so that those whose lifetimes do not overlap share bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(eq=False)
class Buffer:
    size: int
    # The first and the last instruction that need its contents.
    first: int
    last: int
    offset: int = 0


def plan(buffers: Sequence[Buffer], alignment: int) -> int:
    """Set each buffer's offset, and return the arena's size. The largest go first, each into the lowest gap."""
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
