"""Fuses the pooling and the norms that stand between convolutions, so that images stay channels-last."""

from typing import Any

from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.activations import activation_after
from rushlight.exir.backends.native.epilogue import BATCH_NORM, batch_norm_as_affine
from rushlight.exir.backends.native.layers import image_type
from rushlight.exir.backends.native.matching import FUSED_DTYPES, is_float32, require_first_result, require_fixed
from rushlight.exir.ir.editing import insert, insert_constant, replace, rewrite
from rushlight.exir.ir.nodes import aten, name_of, origin_of, tensor_type
from rushlight.exir.ir.patterns import Pattern, call, named
from rushlight.exir.ir.rules import Declined, Rules, require

rules = Rules()


def _filled(*ranks: int) -> Pattern:
    return named("x", where=lambda x: is_float32(x) and tensor_type(x).rank in ranks and tensor_type(x).numel != 0)


_IMAGES, _IMAGES_OR_LINES = _filled(4), _filled(3, 4)


@rules.on(call(aten.max_pool2d_with_indices.default, _IMAGES, "kernel", "stride"))
def _max_pool(node: fx.Node, x: fx.Node, kernel: list[int], stride: list[int]) -> None:
    require_fixed(node.args[1:])
    rewrite(require_first_result(node), operators.max_pool2d, x, kernel, stride or kernel, *node.args[3:])


@rules.on(call(aten.mean.dim, _IMAGES, "axes", "keepdim"))
def _spatial_mean(node: fx.Node, x: fx.Node, axes: list[int] | None, keepdim: bool) -> None:
    require({axis % 4 for axis in axes or ()} == {2, 3} and is_float32(node), "it is no float32 mean over the pixels")
    type_ = tensor_type(node)
    means = insert(node, type_.reshaped(*type_.shape[:2], 1, 1), operators.spatial_mean, x)
    replace(node, means if keepdim else insert(node, type_, aten.squeeze.dims, means, [2, 3]))


@rules.on(call(BATCH_NORM, _IMAGES_OR_LINES, ..., ..., "means"))
def _batch_norm(node: fx.Node, x: fx.Node, means: fx.Node) -> None:
    scale, shift = batch_norm_as_affine(*node.args[1:])
    if scale is None or shift is None:
        raise Declined("its statistics are not finite constants")
    last, activation = activation_after(require_first_result(node))
    constants = [insert_constant(last, values.float(), name_of(means)) for values in (scale, shift)]
    _rewrite_norm(node, last, operators.channel_affine, x, *constants, *activation)


@rules.on(call(aten.native_group_norm.default, _IMAGES_OR_LINES, "weight", "bias", ..., ..., ..., "groups", "eps"))
@rules.on(call(aten.instance_norm.default, _IMAGES_OR_LINES, "weight", "bias", ..., ..., ..., ..., "eps"))
def _group_norm(node: fx.Node, x: fx.Node, weight: Any, bias: Any, eps: float, groups: Any = None) -> None:
    result = require_first_result(node) if groups else node
    groups = groups or tensor_type(x).shape[1]
    require(isinstance(groups, int) and isinstance(eps, int | float), "its groups or its eps are not fixed")
    require(all(map(is_float32, filter(None, [weight, bias]))), "its weight or its bias is not float32")
    last, activation = activation_after(result)
    _rewrite_norm(node, last, operators.group_norm, x, groups, weight, bias, eps, *activation)


def _rewrite_norm(norm: fx.Node, last: fx.Node, op: object, x: fx.Node, *rest: Any) -> None:
    """A signal with one axis is an image of one line."""
    type_, origin = tensor_type(x), origin_of(norm)
    if type_.rank == 4:
        rewrite(last, op, x, *rest, origin=origin)
        return
    images = insert(last, image_type(type_), aten.unsqueeze.default, x, 2, origin=origin)
    result = insert(last, image_type(type_), op, images, *rest, origin=origin)
    rewrite(last, aten.squeeze.dims, result, [2], origin=origin)


def is_fusable_instance_norm(x: Tensor, weight: Any, bias: Any, means: Any, variances: Any, *rest: Any) -> bool:
    """It stays whole, since PyTorch's own way takes the images for more channels, which needs another layout."""
    return bool(rest[0]) and means is None and variances is None and x.ndim in (3, 4) and x.dtype in FUSED_DTYPES
