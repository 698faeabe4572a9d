"""Fuses convolutions whose weight is a constant. They work on channels-last images."""

from typing import Any

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.epilogue import Epilogue
from rushlight.exir.backends.native.matching import has_plain_options, is_float32
from rushlight.exir.backends.native.panels import pack_panels
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    calls,
    constant_of,
    insert,
    insert_constant,
    is_call,
    tensor_type,
)
from rushlight.exir.ir.types import TensorType

CHANNELS_LAST = (0, 2, 3, 1)


def fuse_convolutions(graph: fx.Graph) -> None:
    shared = {args_of(node)[1] for node in calls(graph, aten.convolution.default) if len(args_of(node)[1].users) > 1}
    for node in calls(graph, aten.convolution.default):
        _, weight, _, *options = args_of(node)
        constant, transposed = constant_of(weight), options[3]
        is_packable = constant is not None and constant.ndim <= 4 and constant.numel() > 0
        if is_packable and is_float32(node) and has_plain_options(options) and not transposed:
            _fuse(node, may_scale=weight not in shared)


def _fuse(node: fx.Node, may_scale: bool) -> None:
    x, weight_node, bias, stride, padding, dilation, _, _, groups = args_of(node)
    type_, name = tensor_type(node), weight_node.meta.get("name", "")
    epilogue = Epilogue(node, 1, bias, may_scale)
    place = epilogue.last

    def as_2d(values: list[int], filler: int) -> list[int]:
        return [filler, values[0]] if type_.rank == 3 else [values[0], values[-1]]

    def as_images(value: Any) -> Any:
        if value is None or type_.rank == 4:
            return value
        return insert(place, _with_height(tensor_type(value)), aten.unsqueeze.default, value, 2)

    x, extra = _without_padding(x)
    padding = [given + more for given, more in zip(as_2d(padding, 0) * 2, extra, strict=True)]
    weight = epilogue.scaled(weight_node.meta["constant"])
    weight = weight.unsqueeze(2) if type_.rank == 3 else weight
    features, channels, *kernel = weight.shape
    if channels == 1 and features == groups:
        target, packed, sizes = operators.depthwise_conv2d, weight[:, 0].permute(1, 2, 0).contiguous(), []
    else:
        target, packed = operators.conv2d, pack_panels(weight.permute(CHANNELS_LAST).flatten(1), groups)
        sizes = [features, kernel]

    head = [as_images(x), insert_constant(place, packed, name), *sizes, as_2d(stride, 1), padding, as_2d(dilation, 1)]
    bias, residual, *activation = epilogue.arguments(name)
    fused = insert(place, _with_height(type_), target, *head, bias, as_images(residual), *activation)
    needs = {0: CHANNELS_LAST, len(head): (0,), len(head) + 1: CHANNELS_LAST}
    fused.meta.update(origin=node.meta["origin"], dim_order=CHANNELS_LAST, needs=needs)
    epilogue.finish(fused if type_.rank == 4 else insert(place, type_, aten.squeeze.dims, fused, [2]))


def _with_height(type_: TensorType) -> TensorType:
    return type_ if type_.rank == 4 else type_.reshaped(*type_.shape[:2], 1, type_.shape[2])


def _without_padding(x: fx.Node) -> tuple[fx.Node, list[int]]:
    """The images before the model padded them with zeros, and that padding as [top, left, bottom, right]."""
    if is_call(x, aten.constant_pad_nd.default) and has_plain_options(x.args[1:]):
        source, amounts, value = args_of(x)
        is_spatial = not any(amounts[2 * (tensor_type(x).rank - 2) :])
        if value == 0 and is_spatial and min(amounts, default=0) >= 0 and tensor_type(source).numel != 0:
            left, right, top, bottom = [*amounts, 0, 0, 0, 0][:4]
            return source, [top, left, bottom, right]
    return x, [0, 0, 0, 0]
