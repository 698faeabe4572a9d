"""What calibration saw in each channel of a value."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, fx

# A value, and the axis of its channels.
Channels = tuple[fx.Node, int]


@dataclass(frozen=True)
class Ranges:
    low: Tensor
    high: Tensor
    mean: Tensor
    count: int  # Of the elements in a channel.
    squared_gains: Tensor | None = None  # How much an error in each matters, if the backend has weighed that.

    @staticmethod
    def of(x: Tensor, axis: int) -> "Ranges":
        x = x.detach().movedim(axis, 0).unsqueeze(-1)
        others = list(range(1, x.ndim))
        return Ranges(x.amin(others), x.amax(others), x.mean(others), x[0].numel())

    def merged(self, other: "Ranges") -> "Ranges":
        count = self.count + other.count
        mean = self.mean.lerp(other.mean, other.count / count)
        low, high = torch.minimum(self.low, other.low), torch.maximum(self.high, other.high)
        return Ranges(low, high, mean, count, self.squared_gains)

    @property
    def are_finite(self) -> bool:
        return bool((self.low.isfinite() & self.high.isfinite()).all())


Seen = Mapping[Channels, Ranges]
