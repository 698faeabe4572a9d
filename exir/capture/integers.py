"""Made-up integers that keep to what the example shows of them, as offsets, lengths and sorted indices must."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

_INDICES = (torch.int32, torch.int64)


def direction(x: Tensor) -> int:
    """1 for a row of integers that rise, -1 for one that falls, and 0 for anything else."""
    if x.dtype not in _INDICES or x.ndim != 1:
        return 0
    steps = x.diff()
    return int((steps > 0).any()) - int((steps < 0).any())


def others_in_order(x: Tensor, generator: Generator) -> Tensor:
    """For a row that has a direction. Its ends stay, and if its values all differ, so do the new ones."""
    rising = x.long().sort().values
    spacing = torch.arange(len(x)) * bool(rising.diff().all())
    low, high = int(rising[0]), int(rising[-1] - spacing[-1])
    inner = torch.randint(low, min(high + 1, torch.iinfo(torch.int64).max), [len(x) - 2], generator=generator)
    rising[1:-1] = inner.sort().values + spacing[1:-1]
    return (rising if direction(x) > 0 else rising.flip(0)).to(x.dtype)


def fitted(examples: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """`inputs` are the examples, cut short or repeated. Integers that refer to an axis of another follow its size."""
    changes = [
        {sizes for sizes in zip(example.shape, x.shape, strict=True) if sizes[0] != sizes[1]}
        if isinstance(example, Tensor)
        else set()
        for example, x in zip(examples, inputs, strict=True)
    ]
    return [
        _fitted(example, x, set().union(*changes) - own)
        if isinstance(example, Tensor) and example.dtype in _INDICES and example.numel() and x.numel()
        else x
        for example, x, own in zip(examples, inputs, changes, strict=True)
    ]


def _fitted(example: Tensor, x: Tensor, changes: set[tuple[int, int]]) -> Tensor:
    least, most, is_row = int(example.min()), int(example.max()), example.ndim <= 1
    for old, new in sorted(changes, reverse=True) if least >= 0 else ():
        if is_row and most == old > 1:  # Lengths, of which the longest fills the axis, or offsets that end there.
            x = ((x * new + old - 1) // old).to(x.dtype)
            x.view(-1)[x.argmax()] = new
        elif is_row and most < old == example.sum() and x.sum():  # The sizes of the parts of the axis.
            x = (x.cumsum(0) * new // x.sum()).diff(prepend=x.new_zeros(1)).to(x.dtype)
        elif most < old:  # Lengths start at 1, and positions at 0.
            x = x.clamp(max=max(new - (least == 0 or not is_row), 0))
    return x.sort(descending=direction(example) < 0).values if direction(example) else x
