"""The floor: the time that a model's arithmetic would take at the machine's peak of multiply-adds."""

import math
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .models import Example

Shape = Sequence[int]


def peak_flops_per_second(probe: Path, threads: int) -> float:
    return float(subprocess.check_output([probe, str(threads)]))


def _convolution_flops(
    input_shape: Shape,
    weight_shape: Shape,
    bias_shape: Shape | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
    *,
    out_shape: Shape,
) -> int:
    flops = 2 * math.prod(input_shape if transposed else out_shape) * math.prod(weight_shape[1:])
    suits_winograd = tuple(weight_shape[2:]) == (3, 3) and {*stride, *dilation, groups} == {1}
    return flops // 2 if suits_winograd else flops


def count_flops(example: Example) -> int:
    """Of matrix products, attention and convolutions. Dense 3×3 ones of stride 1 count half, for Winograd."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    model, inputs = example
    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.convolution: _convolution_flops})
    # The counter has no formula for the CPU's fused attention or oneDNN's LSTM, and would take them for free.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), counter:
        model(*inputs)
    return counter.get_total_flops()
