"""Linear layers and convolutions with constant weights and a clamp, in float32 and quantized.

These two operators live only between `quantize` and the payload. What they compute in PyTorch is XNNPACK's arithmetic.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from rushlight.exir.backends.native.operators import define
from rushlight.exir.backends.xnnpack.builder import Builder, Quantized, check_tensor
from rushlight.exir.backends.xnnpack.images import describe_convolution, write_over_images
from rushlight.exir.backends.xnnpack.rows import ending_in
from rushlight.exir.backends.xnnpack.writers import writes
from rushlight.exir.ir.heap import trim_heap
from rushlight.exir.ir.nodes import tensor_of
from rushlight.exir.ir.types import DimOrder, TensorType
from rushlight.exir.quantize.formats import rows_at_once
from rushlight.schema import xnnpack
from rushlight.schema.xnnpack import Datatype

# The lists are empty for a linear layer.
_LAYER = "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups"
_LAYER += ", float low, float high"
GROUP = 32  # How many 4-bit weights share a scale.


class Grid(NamedTuple):
    """The values of an int8 tensor: scale * (stored - zero_point)."""

    scale: Any
    zero_point: Any

    def nearest(self, x: Tensor) -> Tensor:
        stored = ((x * (1 / self.scale)).round() + self.zero_point).clamp(-128, 127)
        # As in our runtime. XNNPACK itself has only int8 to keep a NaN or an infinity in.
        return torch.where(x.isfinite(), (stored - self.zero_point) * self.scale, x)

    def as_datatype(self) -> Quantized:
        return Quantized(Datatype.QINT8, xnnpack.PerTensorQuant(self.scale, int(self.zero_point)))


def _grids_of_slices(x: Tensor, axes: int) -> Grid:
    """One for each slice over the last `axes`."""
    dims = list(range(-axes, 0))
    low, high = x.amin(dims, keepdim=True).clamp(max=0), x.amax(dims, keepdim=True).clamp(min=0)
    scale = ((high - low) / 255).clamp(min=torch.finfo(torch.float32).eps)
    return Grid(scale, (-128 - low / scale).round().clamp(-128, 127))


def _apply(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    *windows, low, high = options
    if weight.ndim == 2:
        return F.linear(x, weight, bias).clamp(low, high)
    return (F.conv1d if weight.ndim == 3 else F.conv2d)(x, weight, bias, *windows).clamp(low, high)


@define(_LAYER)
def xnnpack_layer(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return _apply(x, weight, bias, *options)


@define(f"{_LAYER}, Tensor scales, float[] grids")
def xnnpack_quantized_layer(x: Tensor, stored: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    """`stored` is int8 with a scale for each feature, or uint8 that holds pairs of 4 bits, with a scale for each GROUP.

    `grids` are the input's and then the output's. With none, the input's are chosen in each run.
    """
    *options_of_layer, scales, grids = options
    before, after = (Grid(*grids[:2]), Grid(*grids[2:])) if grids else (_grids_of_slices(x, stored.ndim - 1), None)
    x = before.nearest(x)
    bias = bias if bias is None or after is None else bias * (scales * before.scale)
    # A linear layer's weight may be most of the model, so it is never all in float.
    step = rows_at_once(stored.shape[1]) if stored.ndim == 2 else len(stored)
    parts = []
    for part in (slice(first, first + step) for first in range(0, len(stored), step)):
        weight = _dequantized(stored[part], scales[part], x.dtype)
        parts.append(_apply(x, weight, None if bias is None else bias[part], *options_of_layer))
    result = torch.cat(parts, -1)
    return result if after is None else after.nearest(result)


def _dequantized(stored: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    trim_heap()
    if stored.dtype is not torch.uint8:
        return stored * scales.view(-1, *[1] * (stored.ndim - 1))
    whole = torch.stack([stored & 15, stored >> 4], -1).flatten(1).to(dtype) - 8
    return whole * scales.to(dtype).repeat_interleave(GROUP, 1)


@writes(xnnpack_layer, xnnpack_quantized_layer)
def _layer(builder: Builder, node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None, *options: Any) -> None:
    stride, padding, dilation, groups, low, high, *quantization = options
    scales, grids = quantization or (None, [])
    filter_ = tensor_of(weight)
    is_linear = filter_.ndim == 2
    kind: Any = xnnpack.FullyConnected()
    if not is_linear:
        kind, filter_ = describe_convolution(filter_, stride, padding, dilation, False, [], groups)
    kind.filter_id = _filter(builder, kind, filter_, weight, scales)
    kind.bias_id = _bias(builder, bias, scales, grids)
    bounds = None if (low, high) == (-math.inf, math.inf) else xnnpack.Bounds(low, high)

    def read(order: DimOrder) -> int:
        return builder.read_quantized(x, order, Grid(*grids[:2]).as_datatype()) if grids else builder.read(x, order)

    def add(value: int, type_: TensorType) -> int:
        if scales is not None and not grids:
            slices = Quantized(Datatype.QDINT8, xnnpack.PerTokenDynamicQuant(1 if is_linear else 3))
            value = builder.convert(value, slices)
        kind.input_id = value
        return builder.add(kind, type_, bounds, Grid(*grids[2:]).as_datatype() if grids else None)

    if is_linear:
        order = ending_in(builder, x, -1)
        builder.hold(node, add(read(order), check_tensor(node).permuted(order)), order)
    else:
        write_over_images(builder, node, read, add)


def _filter(builder: Builder, kind: Any, filter_: Tensor, weight: fx.Node, scales: fx.Node | None) -> int:
    if scales is None:
        return builder.constant(filter_, weight)
    table = tensor_of(scales)
    index = builder.store(table, scales)
    if filter_.dtype is torch.uint8:
        groups = xnnpack.PerChannelGroupQuant(group_size=GROUP, scale_buffer_idx=index, num_scales=table.numel())
        shape = len(filter_), 2 * filter_.shape[1]
        return builder.constant(filter_, weight, Quantized(Datatype.QBINT4, groups), shape)
    axis = 3 if isinstance(kind, xnnpack.DepthwiseConv2d) else 0
    return builder.constant(
        filter_, weight, Quantized(Datatype.QCINT8, xnnpack.PerChannelQuant([], axis, index, len(table)))
    )


def _bias(builder: Builder, bias: fx.Node | None, scales: fx.Node | None, grids: list[float]) -> int:
    if bias is None:
        return xnnpack.NO_VALUE
    if scales is None or not grids:
        return builder.read(bias)
    table = tensor_of(scales) * grids[0]
    parameters = xnnpack.PerChannelQuant([], 0, builder.store(table, scales), len(table))
    return builder.constant(tensor_of(bias), bias, Quantized(Datatype.QCINT32, parameters))
