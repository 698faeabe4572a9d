"""Convolution, pooling and resizing, which XNNPACK does on NHWC images."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx

from rushlight.exir.backends.native.matching import require_fixed
from rushlight.exir.backends.xnnpack.builder import Builder, check_tensor
from rushlight.exir.backends.xnnpack.shapes import padded
from rushlight.exir.backends.xnnpack.writers import writes
from rushlight.exir.ir.nodes import aten, constant_of, first_result_alone, tensor_of, tensor_type
from rushlight.exir.ir.rules import require
from rushlight.exir.ir.types import DimOrder, TensorType
from rushlight.schema import xnnpack

_NHWC = (0, 2, 3, 1)
_NWC = (0, 2, 1)


def _read_images(builder: Builder, x: fx.Node) -> int:
    require(check_tensor(x).rank == 4, "XNNPACK takes only a batch of 2-D images")
    return builder.read(x, _NHWC)


def _pair(values: Sequence[int]) -> list[int]:
    return [values[0], values[-1]]


def _fields(before: list[int], after: list[int], **pairs: list[int]) -> dict[str, int]:
    """Padding, and options that have a height and a width, as nodes name them."""
    fields = {
        "padding_top": before[0],
        "padding_left": before[1],
        "padding_bottom": after[0],
        "padding_right": after[1],
    }
    for name, (height, width) in pairs.items():
        fields |= {f"{name}_height": height, f"{name}_width": width}
    return fields


@writes(aten.convolution.default)
def _convolution(builder: Builder, node: fx.Node, x: fx.Node, weight: fx.Node, bias: Any, *options: Any) -> None:
    is_fixed = constant_of(weight) is not None and (bias is None or constant_of(bias) is not None)
    require(is_fixed, "its weight or its bias is computed at run time")
    check_tensor(weight)
    layer, filter_ = describe_convolution(tensor_of(weight), *options)
    # XNNPACK takes these in float32 even for float16 images.
    layer.filter_id = builder.constant(filter_.float(), weight)
    layer.bias_id = xnnpack.NO_VALUE if bias is None else builder.constant(tensor_of(bias).float(), bias)

    def convolve(images: int, type_: TensorType) -> int:
        layer.input_id = images
        return builder.add(layer, type_)

    write_over_images(builder, node, functools.partial(builder.read, x), convolve)


def write_over_images(
    builder: Builder, node: fx.Node, read: Callable[[DimOrder], int], add: Callable[[int, TensorType], int]
) -> None:
    """`add` appends what makes NHWC images of the given type. A 1-D signal is an image of one row to it."""
    type_ = check_tensor(node)
    if type_.rank == 4:
        builder.hold(node, add(read(_NHWC), type_.permuted(_NHWC)), _NHWC)
        return
    signals = read(_NWC)
    batch, *rest = builder.type_of(signals).shape
    _, features, length = type_.shape
    images = add(builder.reshape(signals, [batch, 1, *rest]), type_.reshaped(batch, 1, length, features))
    builder.hold(node, builder.reshape(images, [batch, length, features]), _NWC)


def describe_convolution(weight: Tensor, *options: Any) -> tuple[xnnpack.Convolution, Tensor]:
    """The node, without its values, and the weight as that node's filter."""
    require_fixed(options)
    stride, padding, dilation, transposed, output_padding, groups = options
    require(weight.ndim <= 4, "XNNPACK has no 3-D convolution")
    if weight.ndim == 3:
        weight, stride, padding, dilation = weight.unsqueeze(2), [1, *stride], [0, *padding], [1, *dilation]
    if transposed:
        require(not any(output_padding), "ExecuTorch gives XNNPACK no output padding")
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    features, channels, *kernel = weight.shape
    is_depthwise = channels == 1 and not transposed
    kind = xnnpack.DepthwiseConv2d if is_depthwise else xnnpack.ConvTranspose2d if transposed else xnnpack.Conv2d
    windows = _fields(_pair(padding), _pair(padding), kernel=kernel, stride=_pair(stride), dilation=_pair(dilation))
    layer = kind(group_input_channels=channels, group_output_channels=features // groups, groups=groups, **windows)
    return layer, weight.permute((1, 2, 3, 0) if is_depthwise else _NHWC)


def _windows(kernel: list[int], stride: list[int], padding: list[int]) -> list[list[int]]:
    require_fixed(kernel, stride, padding)
    kernel, stride = _pair(kernel), _pair(stride or kernel)
    require(kernel != [1, 1], "XNNPACK has no window of one pixel")
    require(stride[0] <= kernel[0] and stride[1] <= kernel[1], "XNNPACK has no stride that is longer than the window")
    return [kernel, stride, _pair(padding)]


@writes(aten.max_pool2d_with_indices.default)
def _max_pool(builder: Builder, node: fx.Node, x: fx.Node, *options: Any) -> None:
    values = first_result_alone(node)
    require(values is not None, "XNNPACK gives no indices")
    assert values is not None
    images = _read_images(builder, x)
    require_fixed(options)
    kernel, stride, padding = _windows(*options[:3])
    dilation, ceil_mode, after = _pair(options[3]), options[4], list(padding)
    if ceil_mode:
        sizes, counts = tensor_type(x).shape[2:], tensor_type(values).shape[2:]
        require(all(isinstance(size, int) for size in sizes), "with ceil_mode, XNNPACK needs images of a fixed size")
        for i in (0, 1):
            reach = (counts[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1
            after[i] = max(padding[i], int(reach - sizes[i] - padding[i]))
    windows = _fields(padding, after, pooling=kernel, stride=stride, dilation=dilation)
    builder.write(values, xnnpack.MaxPooling2d(input_id=images, **windows), _NHWC)


@writes(aten.avg_pool2d.default)
def _average_pool(builder: Builder, node: fx.Node, x: fx.Node, *options: Any) -> None:
    ceil_mode, counts_padding, divisor = options[3:]
    require(not ceil_mode and divisor is None, "XNNPACK has no ceil_mode and no divisor_override")
    images = _read_images(builder, x)
    kernel, stride, (top, left) = _windows(*options[:3])
    if counts_padding and (top or left):
        images, top, left = padded(builder, x, _NHWC, [left, left, top, top]), 0, 0
    windows = _fields([top, left], [top, left], pooling=kernel, stride=stride)
    builder.write(node, xnnpack.AvgPooling2d(input_id=images, **windows), _NHWC)


def write_spatial_mean(builder: Builder, node: fx.Node, x: fx.Node, keepdim: bool) -> None:
    batch, channels, *_ = tensor_type(x).shape
    pooling = xnnpack.GlobalAvgPooling2d(_read_images(builder, x), flags=xnnpack.KEEP_DIMS)
    means = builder.add(pooling, tensor_type(x).reshaped(batch, 1, 1, channels))
    if keepdim:
        builder.hold(node, means, _NHWC)
    else:
        builder.hold(node, builder.reshape(means, [batch, channels]))


@writes(aten.upsample_bilinear2d.vec)
def _resize(builder: Builder, node: fx.Node, x: fx.Node, sizes: Any, align_corners: bool, factors: Any) -> None:
    require_fixed(sizes, factors)
    images = _read_images(builder, x)
    before, (height, width) = tensor_type(x).shape[2:], check_tensor(node).shape[2:]
    require(isinstance(height, int) and isinstance(width, int), "XNNPACK resizes only to a fixed size")
    is_exact = align_corners or not factors or (before[0] * factors[0], before[1] * factors[1]) == (height, width)
    require(is_exact, "XNNPACK takes its scale from the sizes, and here that is not the scale_factor")
    flags = xnnpack.ALIGN_CORNERS if align_corners else 0
    builder.write(node, xnnpack.StaticResizeBilinear2D(int(height), int(width), images, flags=flags), _NHWC)
