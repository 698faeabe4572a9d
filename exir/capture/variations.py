"""Other values than the example's. A model may take only some, so there are several kinds to fall back on."""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Generator, Tensor

from rushlight.exir.capture.integers import direction, others_in_order
from rushlight.exir.ir.closeness import is_inexact

Variation = Callable[[Tensor, Generator], Tensor]

# From here on, a number is taken for a mask.
_LEAST_MASK = 1e4
# Below an epsilon and beyond a bound, yet with squares that float32 can hold.
_EXTREME_SCALES = (1e-9, 1e3, -1e9, 1e9)
_MOST_PLANTED = 12


def varied(inputs: list[Any], variation: Variation, only: Collection[int] | None = None) -> list[Any]:
    generator = torch.Generator().manual_seed(0)
    return [
        variation(x, generator) if isinstance(x, Tensor) and x.numel() and (only is None or index in only) else x
        for index, x in enumerate(inputs)
    ]


def unchanged(x: Tensor, _: Generator) -> Tensor:
    return x


def scaled(x: Tensor, generator: Generator) -> Tensor:
    """Values of the example's own sign."""
    if not is_inexact(x):
        return x
    factors = (1 + torch.rand(x.shape, generator=generator)) / 2
    return (x * factors if x.any() else factors).to(x.dtype)


def padded(x: Tensor, generator: Generator) -> Tensor:
    """As `scaled`. Integers that are all alike, such as a mask of ones, get another value in the end of each row."""
    if is_inexact(x) or not x.ndim or not is_constant(x):
        return scaled(x, generator)
    x = x.clone()
    x[..., (x.shape[-1] + 1) // 2 :] = _other_than(x)
    return x


def unpadded(x: Tensor, _: Generator) -> Tensor:
    """A mask that hides nothing, which a model may skip. Which of two truth values hides is up to the model."""
    if is_inexact(x) or not x.ndim or not ((x == 0) | (x == 1)).all() or is_constant(x):
        return x
    return torch.full_like(x, x.dtype is not torch.bool or 2 * int(x.sum()) >= x.numel())


def shuffled(x: Tensor, generator: Generator) -> Tensor:
    if direction(x):
        return others_in_order(x, generator)
    if not is_constant(x):
        x = x.flatten()[torch.randperm(x.numel(), generator=generator)].view(x.shape)
    return padded(x, generator)


def bold(x: Tensor, generator: Generator) -> Tensor:
    """Both signs and larger values, and integers that differ from the example's where it has the fewest."""
    if not is_inexact(x):
        if not is_constant(x):
            return shuffled(x, generator)
        is_changed = torch.rand(x.shape, generator=generator) < 0.5
        is_changed.view(-1)[-1] = True
        return torch.where(is_changed, other_number(x, generator), x)
    # A 16-bit type would overflow.
    factors = torch.randn(x.shape, generator=generator) * (8 if x.element_size() > 2 else 1)
    factors.view(-1)[0] = -factors.view(-1)[0].abs()
    return (torch.where(x.abs() < _LEAST_MASK, x * factors, x) if x.any() else factors).to(x.dtype)


def extremes(x: Any, numbers: Collection[float]) -> list[Variation]:
    """Values of `x` at which code tends to turn, and those at and just beyond each of `numbers`."""
    if not isinstance(x, Tensor) or not x.numel():
        return []
    near = [value for number in sorted(numbers, key=abs) for value in (number, number + (1 if number >= 0 else -1))]
    if is_inexact(x):
        largest = torch.finfo(x.dtype).max
        values = [value for value in [0, *near] if not largest < abs(value) < math.inf]
        others = [_spread(scale) for scale in _EXTREME_SCALES if abs(scale) * 8 < largest]
    else:
        low, high = (0, 1) if x.dtype is torch.bool else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        # An integer may be a size, which must stay affordable.
        values = [int(value) for value in [0, 1, -1, *near] if max(low, -(2**20)) <= value <= min(high, 2**20)]
        others = []
    return [*others, *map(_planted, list(dict.fromkeys(values))[:_MOST_PLANTED])]


def _spread(scale: float) -> Variation:
    def vary(x: Tensor, generator: Generator) -> Tensor:
        return (torch.randn(x.shape, generator=generator) * scale).to(x.dtype)

    return vary


def _planted(value: float) -> Variation:
    def vary(x: Tensor, _: Generator) -> Tensor:
        x = x.clone()
        torch.atleast_1d(x)[..., x.shape[-1] // 2 if x.ndim else 0 :] = value
        return x

    return vary


def other_number(x: Tensor, _: Generator) -> Tensor:
    """For an integer that is alone, such as a position or a step."""
    return torch.full_like(x, _other_than(x))


def next_number(x: Tensor, _: Generator) -> Tensor:
    return (x.long() + 1).to(x.dtype)


def _rolled(axis: int) -> Variation:
    return lambda x, _: x.roll(1, axis) if x.ndim and not direction(x) else x


def _shrunk(x: Tensor, _: Generator) -> Tensor:
    return x * 0.75 if is_inexact(x) else x


# Each keeps something that a model may insist on: the integers, the sum of a row, whole rows, or order and symmetry.
MILD: tuple[Variation, ...] = (scaled, _rolled(-1), _rolled(0), _shrunk)


def is_constant(x: Tensor) -> bool:
    return bool((x == x.flatten()[0]).all())


def _other_than(constant: Tensor) -> int:
    value = int(constant.flatten()[0])
    return 1 if value == 0 else value // 2
