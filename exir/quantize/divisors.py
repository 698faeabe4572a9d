"""Finds what to divide each channel of a layer's input by, so that rounding the input and the weight loses least."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rushlight.exir.quantize.formats import FORMATS, round_groups
from rushlight.exir.quantize.rounding import scaled

# How much of a channel's excess the input hands to the weight.
_STRENGTHS = (0.5, 0.75, 1.0)
# Enough to tell a layer's loss.
_FEATURES = 64
_FEATURES_AT_ONCE = 512
# The quantile of the channels that counts as usual. Behind a ReLU, half of them may be 0.
_USUAL = 0.75
_TINY = 1 / 4
_MOST_OCTAVES = 16


class Weight(NamedTuple):
    tensor: Tensor  # [features, channels, ...]
    bits: int


class Divisors(NamedTuple):
    values: Tensor  # Powers of two.
    share: float  # Of the loss, that they leave.


class Gain(NamedTuple):
    share: float  # Of the loss, that may be left.
    drop: float  # The least that the loss must fall by.


class _Columns(NamedTuple):
    """The weights that meet each channel, as a multiple of a usual channel's."""

    norms: Tensor
    peaks: Tensor  # The largest, each weight being taken as a share of its feature's largest.

    @staticmethod
    def of(weights: list[Tensor]) -> "_Columns":
        squares, peaks = torch.zeros(2, weights[0].shape[1])
        for part in (part for weight in weights for part in weight.split(_FEATURES_AT_ONCE)):
            sizes = part.abs().reshape(*part.shape[:2], -1).amax(2)
            shares = (sizes / sizes.amax(1, keepdim=True)).nan_to_num(0)
            peaks = torch.maximum(peaks, shares.amax(0))
            squares = squares + shares.square_().sum(0)
        return _Columns(_levels(squares.sqrt()), _levels(peaks))


def best_divisors(rows: Tensor, weights: Sequence[Weight], scales_whole_rows: bool, least: Gain) -> Divisors | None:
    """None if they gain too little. Each half of the rows judges what the other suggests."""
    if len(rows) < 2:
        return None
    rows = rows / rows.abs().amax(1, keepdim=True)
    rows = rows / torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    columns = _Columns.of([tensor for tensor, _ in weights])
    weights = [Weight(tensor[:: max(len(tensor) // _FEATURES, 1)], bits) for tensor, bits in weights]
    if all((_divisors(rows, columns, strength) == 1).all() for strength in _STRENGTHS):
        return None

    def loss(part: Tensor, divisors: Tensor) -> float:
        return sum(_squared_loss(part, weight, divisors, scales_whole_rows) for weight in weights) / len(weights)

    first, second = rows.tensor_split(2)
    before = loss(rows, torch.ones(rows.shape[1])) ** 0.5
    if not before > least.drop:
        return None
    losses = {
        strength: loss(first, _divisors(second, columns, strength)) + loss(second, _divisors(first, columns, strength))
        for strength in _STRENGTHS
    }
    strength = min(losses, key=losses.__getitem__)
    after = (losses[strength] / 2) ** 0.5
    is_worth_it = after <= min(before * least.share, before - least.drop)
    return Divisors(_divisors(rows, columns, strength), after / before) if is_worth_it else None


def _divisors(rows: Tensor, columns: _Columns, strength: float) -> Tensor:
    """Only what is loud is turned down, in the input or in the weight: a quiet channel may not always be."""
    inputs, (norms, peaks) = _levels(torch.linalg.vector_norm(rows, dim=0)), columns
    balanced = (inputs**strength / norms ** (1 - strength)).nan_to_num(1)
    divisors = balanced.clamp((1 / norms).clamp(max=1), inputs.clamp(min=1)).where(inputs > 0, 1)
    # Tiny weights are a sign of a loud channel that these rows may have missed, and can grow at no cost to the rest.
    divisors = torch.where((peaks > 0) & (peaks < _TINY), torch.maximum(divisors, 0.5 / peaks), divisors)
    return divisors.log2().round().clamp(-_MOST_OCTAVES, _MOST_OCTAVES).exp2()


def _levels(sizes: Tensor) -> Tensor:
    """Of each channel, as a multiple of a usual one's."""
    return sizes / sizes[sizes > 0].quantile(_USUAL) if sizes.any() else torch.ones_like(sizes)


def _by_channel(weight: Tensor) -> Tensor:
    """A row for each tap of each feature."""
    return weight.movedim(1, -1).reshape(-1, weight.shape[1])


def _squared_loss(rows: Tensor, weight: Weight, divisors: Tensor, scales_whole_rows: bool) -> float:
    """The mean over the rows, so that a few huge ones don't decide."""
    row, channels = FORMATS[weight.bits], len(divisors)
    rows, matrix = rows / divisors, _by_channel(weight.tensor) * divisors
    features = matrix.reshape(len(weight.tensor), -1)
    rounded_matrix = _rounded(features, row.bits, row.group if row.has_group_scales else features.shape[1])
    rounded_rows = _rounded(rows, row.activation_bits, channels if scales_whole_rows else row.group)
    exact = rows @ matrix.T
    gaps = rounded_rows @ rounded_matrix.reshape(matrix.shape).T - exact
    return float((gaps.square().sum(1) / exact.square().sum(1)).nan_to_num(0, 0).mean())


def _rounded(x: Tensor, bits: int, group: int) -> Tensor:
    return scaled(*round_groups(x, bits, group), group)
