"""Other values than the example's. A model may take only some, so there are several kinds to fall back on."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Generator, Tensor

from rushlight.exir.ir.closeness import is_inexact

Variation = Callable[[Tensor, Generator], Tensor]

# From here on, a number is taken for a mask.
_LEAST_MASK = 1e4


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
    if is_inexact(x) or not x.ndim or not _is_constant(x):
        return scaled(x, generator)
    x = x.clone()
    x[..., (x.shape[-1] + 1) // 2 :] = _other_than(x)
    return x


def shuffled(x: Tensor, generator: Generator) -> Tensor:
    if not _is_constant(x):
        x = x.flatten()[torch.randperm(x.numel(), generator=generator)].view(x.shape)
    return padded(x, generator)


def bold(x: Tensor, generator: Generator) -> Tensor:
    """Both signs and larger values, and integers that differ from the example's where it has the fewest."""
    if not is_inexact(x):
        if not _is_constant(x):
            return shuffled(x, generator)
        is_changed = torch.rand(x.shape, generator=generator) < 0.5
        is_changed.view(-1)[-1] = True
        return x.masked_fill(is_changed, _other_than(x))
    # A 16-bit type would overflow.
    factors = torch.randn(x.shape, generator=generator) * (8 if x.element_size() > 2 else 1)
    factors.view(-1)[0] = -factors.view(-1)[0].abs()
    return (torch.where(x.abs() < _LEAST_MASK, x * factors, x) if x.any() else factors).to(x.dtype)


def _rolled(axis: int) -> Variation:
    return lambda x, _: x.roll(1, axis) if x.ndim else x


def _shrunk(x: Tensor, _: Generator) -> Tensor:
    return x * 0.75 if is_inexact(x) else x


# Each keeps something that a model may insist on: the integers, the sum of a row, whole rows, or order and symmetry.
MILD: tuple[Variation, ...] = (scaled, _rolled(-1), _rolled(0), _shrunk)


def _is_constant(x: Tensor) -> bool:
    return bool((x == x.flatten()[0]).all())


def _other_than(constant: Tensor) -> int:
    value = int(constant.flatten()[0])
    return 1 if value == 0 else value // 2
