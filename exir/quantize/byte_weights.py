"""The weights of a convolution of bytes, as runtime/compute/calibrated/byte_layer.h lays them out."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.backends.native.panels import PANEL, pack_panels, unpack_panels

_WORD = 4
# Each weight moves by less than 1 as it is rounded, so one then stays within 127, and a pair within 128.
_MOST_LEVELS = 126.4
_LEAST_SCALE = 2.0**-120


def word_order(kernel: list[int], channels: int, is_depthwise: bool, groups: int, dilation: list[int]) -> Tensor:
    """For each byte of a feature's words, the index of its weight in (height, width, channel), or -1 for none."""
    height, width = kernel
    indices = torch.arange(height * width * channels).view(height, width, channels)
    if is_depthwise:
        fours = F.pad(indices[..., 0], [0, 0, 0, -height % _WORD], value=-1).view(-1, _WORD, width)
        return fours[:, [0, 2, 1, 3]].mT.flatten()
    joins_taps = groups == 1 and dilation[1] == 1  # The taps of a line then read one run of bytes.
    runs = indices.view(height if joins_taps else height * width, -1)
    return F.pad(runs, [0, -runs.shape[1] % _WORD], value=-1).flatten()


def in_words(matrix: Tensor, order: Tensor) -> Tensor:
    """From [features, depth] to [features, bytes]."""
    return matrix[:, order].masked_fill_(order < 0, 0)


def rounded(weight: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """Of [features, taps, channels]: whole numbers as floats, whose pairs can't saturate, and their scales."""
    pairs = in_words(weight.flatten(1), order).unflatten(1, [-1, 2]).sum(2)
    largest = torch.maximum(weight.abs().amax([1, 2]), pairs.abs().amax(1))
    scales = (largest / _MOST_LEVELS).clamp(min=_LEAST_SCALE)
    errors = weight / scales[:, None, None]
    whole = errors.round()
    if weight.shape[1] > 1:
        # Neighbouring pixels are alike, so the errors of a channel's taps should cancel. Those nearest a tie give way.
        excess = errors.sub_(whole).sum(1, keepdim=True).round()
        ranks = errors.mul_(excess.sign()).argsort(dim=1, descending=True, stable=True).argsort(1)
        whole += excess.sign() * (ranks < excess.abs())
    return whole, scales


def pack_words(whole: Tensor, order: Tensor, groups: int) -> Tensor:
    panels: Tensor = pack_panels(in_words(whole.to(torch.int8), order), groups).unflatten(2, [-1, _WORD])
    return panels.mT.contiguous()


def unpack_words(panels: Tensor, features: int, order: Tensor) -> Tensor:
    places = order.argsort()[int((order < 0).sum()) :]
    return unpack_panels(panels.mT.flatten(2, 3), features)[:, places]


def with_wider_groups(weight: Tensor, groups: int) -> tuple[Tensor, int]:
    """A group of few features would leave most of each vector idle, so neighbours become one, with zeros between."""
    features = len(weight) // groups
    joined = next(n for n in range(1, groups + 1) if groups % n == 0 and (n * features >= PANEL or n == groups))
    if joined == 1:
        return weight, groups
    blocks = weight.reshape(groups // joined, joined, features, math.prod(weight.shape[1:3]), 1, weight.shape[3])
    is_own = torch.eye(joined, dtype=torch.bool).view(joined, 1, 1, joined, 1)
    return blocks.where(is_own, 0).reshape(*weight.shape[:3], -1), groups // joined
