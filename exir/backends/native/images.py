"""Fuses the pooling and the norms that stand between convolutions, so that images stay channels-last."""

from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.activations import Activation, activation_after
from rushlight.exir.backends.native.convolution import CHANNELS_LAST
from rushlight.exir.backends.native.epilogue import batch_norm_as_affine
from rushlight.exir.backends.native.matching import has_plain_options, is_float32
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    calls,
    first_result_alone,
    insert,
    insert_constant,
    named_args,
    origin_of,
    replace,
    tensor_type,
)


def fuse_image_operators(graph: fx.Graph) -> None:
    # Without a convolution, the change of layout would cost more than these save.
    if not any(node.meta.get("dim_order") == CHANNELS_LAST for node in graph.nodes):
        return
    for node in calls(graph, *_RULES):
        x = args_of(node)[0]
        if is_float32(x) and tensor_type(x).rank == 4 and tensor_type(x).numel != 0:
            _RULES[node.target](node, *args_of(node))


def _max_pool(node: fx.Node, x: fx.Node, kernel: list[int], stride: list[int], *rest: Any) -> None:
    values = first_result_alone(node)
    if values is not None and has_plain_options(kernel, stride, rest):
        fused = insert(values, tensor_type(values), operators.max_pool2d, x, kernel, stride or kernel, *rest)
        replace(values, _on_pixels(fused))


def _mean(node: fx.Node, x: fx.Node, axes: list[int] | None, keepdim: bool, *dtype: Any) -> None:
    if {axis % 4 for axis in axes or ()} == {2, 3} and is_float32(node):
        type_ = tensor_type(node)
        means = _on_pixels(insert(node, type_.reshaped(*type_.shape[:2], 1, 1), operators.spatial_mean, x))
        replace(node, means if keepdim else insert(node, type_, aten.squeeze.dims, means, [2, 3]))


def _batch_norm(node: fx.Node, x: fx.Node, *statistics: Any) -> None:
    result = first_result_alone(node)
    scale, shift = batch_norm_as_affine(*statistics)
    if result is None or scale is None or shift is None:
        return
    last, activation = activation_after(result) or (result, Activation())
    name = statistics[2].meta.get("name", "")
    constants = [insert_constant(last, values.float(), name) for values in (scale, shift)]
    fused = _on_pixels(insert(last, tensor_type(last), operators.channel_affine, x, *constants, *activation))
    fused.meta["origin"] = origin_of(node)
    replace(last, fused)


def _group_norm(node: fx.Node, x: fx.Node, weight: Any, bias: Any, *sizes_and_eps: Any) -> None:
    if (result := first_result_alone(node)) is not None:
        _normalize_groups(result, x, weight, bias, *sizes_and_eps[-2:])


def is_fusable_instance_norm(x: Tensor, weight: Any, bias: Any, means: Any, variances: Any, *rest: Any) -> bool:
    """It stays whole, since PyTorch's own way takes the images for more channels, which needs another layout."""
    return bool(rest[0]) and means is None and variances is None and x.ndim == 4 and x.dtype is torch.float32


def _instance_norm(node: fx.Node, x: fx.Node, weight: Any, bias: Any, *rest: Any) -> None:
    channels = tensor_type(x).shape[1]
    if isinstance(channels, int):
        _normalize_groups(node, x, weight, bias, channels, named_args(node)["eps"])


def _normalize_groups(result: fx.Node, x: fx.Node, weight: Any, bias: Any, groups: int, eps: float) -> None:
    if not has_plain_options(groups, eps) or not all(map(is_float32, filter(None, [weight, bias]))):
        return
    last, activation = activation_after(result) or (result, Activation())
    fused = _on_pixels(insert(last, tensor_type(last), operators.group_norm, x, groups, weight, bias, eps, *activation))
    fused.meta["needs"] |= {2: (0,), 3: (0,)}
    fused.meta["origin"] = origin_of(result)
    replace(last, fused)


def _on_pixels(fused: fx.Node) -> fx.Node:
    fused.meta.update(dim_order=CHANNELS_LAST, needs={0: CHANNELS_LAST})
    return fused


_RULES: dict[object, Any] = {
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.mean.dim: _mean,
    aten.native_group_norm.default: _group_norm,
    aten.instance_norm.default: _instance_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
}
