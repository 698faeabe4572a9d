"""Keeps `interpolate` whole. PyTorch would spell most of its modes as many passes of indexing and arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size

from rushlight.exir.ir.nodes import aten


def _keeping_whole(packet: Any) -> Callable[..., Any]:
    """From the overload that takes sizes or a list of factors, to the one with a kernel, which takes both."""
    spelled_out = packet.vec.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd]

    def resize(x: Tensor, sizes: list[int] | None, *options: Any) -> Any:
        *corners, factors = options
        # The gradients have no kernels.
        if not (x.is_floating_point() or x.dtype is torch.uint8) or (x.requires_grad and torch.is_grad_enabled()):
            return spelled_out(x, sizes, *options)
        return packet.default(x, upsample_compute_output_size(x.shape, sizes, factors), *corners, *(factors or []))

    return resize


_PACKETS = (
    aten._upsample_nearest_exact1d,
    aten._upsample_nearest_exact2d,
    aten._upsample_nearest_exact3d,
    aten.upsample_bicubic2d,
    aten.upsample_linear1d,
    aten.upsample_nearest1d,
    aten.upsample_nearest3d,
    aten.upsample_trilinear3d,
)
REWRITES = {packet.vec: _keeping_whole(packet) for packet in _PACKETS}
