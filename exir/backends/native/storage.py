"""Finds the narrowest form that holds a float32 weight exactly."""

from typing import NamedTuple

import torch
from torch import Tensor

from rushlight.exir.ir.deferred import Deferred

# bfloat16 comes first, since it is the quicker to widen.
NARROW_DTYPES = (torch.bfloat16, torch.float16)
# Weights are tried about this many at a time, so that the test takes next to no memory, and fails early.
_BLOCK = 1 << 16


class Storage(NamedTuple):
    """A weight is numbers of this dtype, times a scale for each feature if there is one."""

    dtype: torch.dtype
    scale: Tensor | None = None

    def factored(self, weight: Tensor) -> Tensor:
        """What is left to store, once it is rounded to the dtype."""
        return weight if self.scale is None else weight / _per_feature(self.scale.where(self.scale != 0, 1), weight)

    def holds(self, weight: Tensor) -> bool:
        features = max(_BLOCK // max(weight.shape[1:].numel(), 1), 1)
        parts = (slice(first, first + features) for first in range(0, len(weight), features))
        return all(Storage(self.dtype, None if self.scale is None else self.scale[p])._holds(weight[p]) for p in parts)

    def _holds(self, weight: Tensor) -> bool:
        restored = self.factored(weight).to(self.dtype).float()
        restored = restored if self.scale is None else scaled(restored, self.scale)
        return torch.equal(restored, weight) or bool(
            torch.where(weight.isnan(), restored.isnan(), restored == weight).all()
        )


def narrowest(weight: Tensor, scale: Tensor | None = None) -> Storage:
    """`scale` is what a fusion has folded into the weight. Taking it out again may leave 16-bit numbers."""
    choices = [Storage(dtype, factor) for factor in dict.fromkeys([None, scale]) for dtype in NARROW_DTYPES]
    return next((choice for choice in choices if choice.holds(weight)), Storage(torch.float32))


def scaled(weight: Tensor, scale: Tensor) -> Tensor:
    """In float32, as a kernel does it."""
    return Deferred(weight, _per_feature(scale, weight))


def _per_feature(values: Tensor, weight: Tensor) -> Tensor:
    return values.view(-1, *[1] * (weight.ndim - 1))
