"""Integer weights and their scales, in the layout of runtime/compute/quant/quantized_weights.h."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rushlight.exir.backends.native.panels import pack_panels, unpack_panels


def pack_integers(whole: Tensor, bits: int, groups: int = 1) -> Tensor:
    """From [features, depth] to [groups, panels, steps, PANEL, the four bytes of a step]."""
    step = 32 // bits
    padded = F.pad(whole.to(torch.int16 if bits == 16 else torch.int8), [0, -whole.shape[1] % step])
    steps: Tensor = pack_panels(padded, groups).unflatten(2, [-1, step]).mT.contiguous()
    if bits == 16:
        return steps
    unsigned: Tensor = steps.view(torch.uint8) + 2 ** (bits - 1)
    return unsigned if bits == 8 else unsigned[..., :4] | unsigned[..., 4:] << 4


def unpack_integers(panels: Tensor, bits: int, features: int, depth: int) -> Tensor:
    if bits != 16:
        unsigned = panels if bits == 8 else torch.cat([panels & 15, panels >> 4], -1)
        panels = (unsigned - 2 ** (bits - 1)).view(torch.int8)
    return unpack_panels(panels.mT.flatten(2, 3), features)[:, :depth]


def pack_scales(scales: Tensor, bits: int, groups: int = 1) -> Tensor:
    """From [features, scales of each] to panels."""
    return pack_panels(scales, groups).to(torch.bfloat16 if bits == 4 else torch.float32)
