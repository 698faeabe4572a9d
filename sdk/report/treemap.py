"""Divides a rectangle among nested groups, in proportion to their sizes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Leaf(NamedTuple, Generic[T]):
    path: tuple[str, ...]  # leaves that share a prefix stay together
    size: int
    item: T


def lay_out(leaves: Sequence[Leaf[T]], area: Rectangle, depth: int = 0) -> Iterator[tuple[T, Rectangle]]:
    groups: dict[str | int, list[Leaf[T]]] = defaultdict(list)
    for number, leaf in enumerate(leaves):
        if leaf.size:
            groups[leaf.path[depth] if depth < len(leaf.path) else number].append(leaf)
    ranked = sorted(groups.values(), key=lambda group: -_size(group))
    for group, rectangle in zip(ranked, _squarify([_size(group) for group in ranked], area), strict=True):
        if len(group) == 1:
            yield group[0].item, rectangle
        else:
            yield from lay_out(group, rectangle, depth + 1)


def _size(group: Sequence[Leaf[T]]) -> int:
    return sum(leaf.size for leaf in group)


def _squarify(sizes: Sequence[int], area: Rectangle) -> Iterator[Rectangle]:
    """Fills strips along the shorter side, each for as long as its tiles get more square. `sizes` must descend."""
    start, left = 0, sum(sizes)
    while start < len(sizes):
        x, y, width, height = area
        proportion = max(width, height) / min(width, height)
        end, strip = start + 1, sizes[start]
        while end < len(sizes):
            now = _worst_aspect(sizes[start], sizes[end - 1], strip, proportion / left)
            if _worst_aspect(sizes[start], sizes[end], strip + sizes[end], proportion / left) > now:
                break
            end, strip = end + 1, strip + sizes[end]
        taken, done = strip / left, 0
        for size in sizes[start:end]:
            offset, share = done / strip, size / strip
            if width >= height:
                yield Rectangle(x, y + offset * height, taken * width, share * height)
            else:
                yield Rectangle(x + offset * width, y, share * width, taken * height)
            done += size
        kept = (left - strip) / left
        if width >= height:
            area = Rectangle(x + taken * width, y, kept * width, height)
        else:
            area = Rectangle(x, y + taken * height, width, kept * height)
        start, left = end, left - strip


def _worst_aspect(largest: int, smallest: int, strip: int, thickness_per_size: float) -> float:
    """Of the tiles in a strip of length 1."""
    thickness = strip * thickness_per_size
    return max(largest / strip / thickness, thickness * strip / smallest)
