"""The formats of integer weights. runtime/compute/quant/weight_formats.h has the runtime's table of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.backends.native.panels import PANEL, pack_panels, unpack_panels
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.quantize import rounding

STATIC = "int8-static"
_WEIGHTS_AT_ONCE = 2**19


@dataclass(frozen=True)
class WeightFormat:
    modes: tuple[str, ...]  # The values of `quantize` that ask for it.
    bits: int  # Files name the format by this.
    zero: int  # What is added to each weight.
    stored: torch.dtype
    scale: torch.dtype
    has_group_scales: bool  # Otherwise a feature has one.
    group: int  # How many consecutive terms of an input row share a scale.
    activation_bits: int
    round: Callable[[Tensor], tuple[Tensor, Tensor]]
    # Timed on a Zen 5. With fewer features, Winograd's convolution in float32 beats a direct one in this format.
    winograd_features: float

    def pack(self, whole: Tensor, groups: int = 1) -> Tensor:
        """From [features, depth] to [groups, panels, steps, PANEL, the four bytes of a word]."""
        trim_heap()
        per_word = 32 // self.bits
        padded = F.pad(whole.to(torch.int16), [0, -whole.shape[1] % per_word])
        words = pack_panels(padded, groups).unflatten(2, [-1, per_word]).mT + self.zero
        first, *others = words.to(self.stored).chunk(len(self._shifts), -1)
        for part, shift in zip(others, self._shifts[1:], strict=True):
            first = first | part << shift
        packed: Tensor = first.contiguous()
        return packed

    def pack_scales(self, scales: Tensor, groups: int = 1) -> Tensor:
        """From [features, scales of each] to panels."""
        return pack_panels(scales, groups).to(self.scale)

    def unpack(self, panels: Tensor, features: int, depth: int) -> Tensor:
        trim_heap()
        if len(self._shifts) > 1:
            panels = torch.cat([panels >> shift & 2**self.bits - 1 for shift in self._shifts], -1)
        return unpack_panels((panels.to(torch.int16) - self.zero).mT.flatten(2, 3), features)[:, :depth]

    @property
    def _shifts(self) -> range:
        """Of the weights that share an element."""
        return range(0, 8 * self.stored.itemsize, self.bits)


FORMATS = {
    row.bits: row
    for row in [
        WeightFormat(("int16",), 16, 0, torch.int16, torch.float32, True, 128, 16, rounding.to_int16, math.inf),
        # Groups of 128 would cost a small language model 1.6% of its perplexity, because of outliers.
        WeightFormat(("int8", STATIC), 8, 128, torch.uint8, torch.float32, False, 64, 8, rounding.to_int8, 192),
        WeightFormat(("int4",), 4, 8, torch.uint8, torch.bfloat16, True, 32, 8, rounding.to_int4, 256),
    ]
}
FORMAT_OF_MODE = {mode: row for row in FORMATS.values() for mode in row.modes}


def rows_at_once(depth: int) -> int:
    """Whole panels. Rounding and unpacking make several copies, so they take a large weight in parts."""
    return PANEL * max(_WEIGHTS_AT_ONCE // (PANEL * depth), 1)


def round_groups(x: Tensor, bits: int, group: int) -> tuple[Tensor, Tensor]:
    """Along the last axis of a float32 tensor. Gives whole numbers as floats, and each group's scale."""
    whole, scales = FORMATS[bits].round(F.pad(x, [0, -x.shape[-1] % group]).unflatten(-1, [-1, group]))
    return whole.flatten(-2)[..., : x.shape[-1]], scales.squeeze(-1)
