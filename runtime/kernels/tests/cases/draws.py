"""Arguments for kernels. Hypothesis chooses sizes, dtypes and layouts, and a seed for the elements."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st

from rushlight.runtime.kernels.tests.eager import Closeness

FLOATS = ["float32", "float64", "float16", "bfloat16"]
_ORDER = [*FLOATS, "int64", "int32", "int16", "int8", "uint8", "bool", "complex64", "complex128"]
_AWKWARD = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0, -1.0, 0.5, -2.5]


class Draws:
    def __init__(self, data, dtypes):
        self._data = data
        self._dtypes = [name for name in _ORDER if name in dtypes]

    def one_of(self, *choices):
        return self._data.draw(st.sampled_from(choices))

    def flag(self):
        return self.one_of(False, True)

    def int(self, least, most):
        return self._data.draw(st.integers(least, most))

    def ints(self, count, least, most):
        return [self.int(least, most) for _ in range(count)]

    def maybe(self, value):
        return None if self.flag() else value

    def permutation(self, count):
        return self._data.draw(st.permutations(range(count)))

    def number(self):
        return self.one_of(2, 1, 0, -1, 3, 0.5, -0.5, -2.0, 1.75)

    def dtype(self, among=_ORDER):
        """One that the kernel takes."""
        return getattr(torch, self.one_of(*(name for name in self._dtypes if name in among)))

    def shape(self, least_rank=0, most_rank=4, least_side=0):
        sides = self.ints(self.int(least_rank, most_rank), 1, 5)
        # Now and then a side is empty, or long enough for vector loops and for several tiles.
        if sides and self.flag():
            sides[self.int(0, len(sides) - 1)] = self.one_of(37, least_side, 1, 300)
        return sides

    def broadcastable(self, shape):
        return [self.one_of(side, side, 1) for side in shape[self.one_of(0, self.int(0, len(shape))) :]]

    def dim(self, rank):
        """Now and then out of range."""
        limit = max(rank, 1)
        return self.one_of(*range(-limit, limit), *range(limit), limit)

    def dims(self, rank, least=0):
        axes = self.permutation(rank)[: self.int(min(least, rank), rank)]
        return [axis - rank * self.flag() for axis in axes]

    def tensor(self, shape=None, dtype=None, *, finite=False, within=None):
        """`within` bounds integers. Floats may be NaN, infinite or tied, unless they must be `finite`."""
        shape = self.shape() if shape is None else list(shape)
        dtype = dtype or self.dtype()
        random = np.random.default_rng(self.int(0, 2**16))
        if dtype.is_complex:
            elements = random.normal(size=shape) + 1j * random.normal(size=shape)
        elif dtype.is_floating_point:
            elements = random.normal(scale=2, size=shape)
            if not finite and self.flag():
                elements = np.where(random.random(shape) < 0.2, random.choice(_AWKWARD, shape), elements)
        else:
            elements = random.integers(
                *(within or ((0, 2) if dtype == torch.bool else self.one_of((-9, 10), (1, 80)))), shape
            )
        return self._lay_out(torch.from_numpy(np.array(elements)).to(dtype))

    def indices(self, shape, size, negative=False):
        """Now and then one is out of range."""
        most = max(size + self.one_of(0, 0, 0, 0, 1), 1)
        return self.tensor(shape, torch.int64, within=(-size if negative else 0, most))

    def _lay_out(self, tensor):
        layout = self.one_of("contiguous", "permuted", "gapped")
        if layout == "contiguous" or tensor.ndim == 0:
            return tensor
        order = self.permutation(tensor.ndim)
        stored = tensor.permute(order).contiguous()
        if layout == "gapped":
            stored = stored.repeat_interleave(2, -1)[..., ::2]
        return stored.permute(np.argsort(order).tolist())


@dataclass(frozen=True)
class Case:
    arguments: Callable[[Draws], tuple]  # If the last is a dict, it holds the keyword arguments.
    closeness: Closeness


CASES: dict[str, Case] = {}


def case(names, closeness=Closeness.EXACT):
    """Has a function draw the arguments for these ATen operators."""

    def register(arguments):
        CASES.update({f"aten::{name}": Case(arguments, closeness) for name in names.split()})
        return arguments

    return register
