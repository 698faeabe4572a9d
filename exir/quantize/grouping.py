"""Lets more terms of a layer's input share a scale, where they are so alike that it costs next to no accuracy.

A kernel rescales its sums after each group, which with 64 terms takes a tenth of its time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rushlight.exir.quantize.divisors import Weight
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, round_groups

_INT8 = FORMAT_OF_MODE["int8"]
# Longer ones would save little more, and an outlier that the rows lack would spoil more of its neighbours.
_GROUPS = (256, 128)
# Of the layers' own loss. With 1.2, ViT-base was no quicker and lost more.
_MOST_GROWTH = 1.15
_FEWEST_ROWS = 16
# Enough to tell how coarse a weight's levels are.
_FEATURES = 64


def longest_group(rows: Tensor, weights: Sequence[Weight]) -> int | None:
    """For linear layers that get those rows. None leaves the format's own."""
    if len(rows) < _FEWEST_ROWS or any(tensor.ndim != 2 or bits != _INT8.bits for tensor, bits in weights):
        return None
    rows = _normalized(rows)
    features = _normalized(torch.cat([tensor[:: max(len(tensor) // _FEATURES, 1)] for tensor, _ in weights]))
    of_weights = _noise(features, rows, rows.shape[1])
    allowed = _MOST_GROWTH**2 * (of_weights + _noise(rows, features, _INT8.group)) - of_weights
    return next((group for group in _GROUPS if _noise(rows, features, group) <= allowed), None)


def _normalized(matrix: Tensor) -> Tensor:
    """So that a few huge rows don't decide."""
    matrix = matrix / matrix.abs().amax(1, keepdim=True)
    return torch.nan_to_num(matrix / torch.linalg.vector_norm(matrix, dim=1, keepdim=True), 0)


def _noise(rounded: Tensor, other: Tensor, group: int) -> float:
    """In proportion to the variance that rounding one side's rows gives their products with the other's."""
    steps = round_groups(rounded, _INT8.bits, group)[1].square().mean(0)
    return float(steps.repeat_interleave(group)[: other.shape[1]] @ other.square().mean(0))
