"""The native backend's part in a training graph: batch norms in two passes, and images that stay channels-last."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from rushlight.exir.backends.native import operators
from rushlight.exir.ir.nodes import Facts, args_of, aten, is_tensor, tensor_type
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules

_FORWARD = aten._native_batch_norm_legit_functional.default
_BACKWARD = aten.native_batch_norm_backward.default


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, means: Tensor, variances: Tensor, training: bool, momentum: float, eps: float
) -> Any:
    if not training or x.dtype is not torch.float32:
        return decomposition_table[_FORWARD](x, weight, bias, means, variances, training, momentum, eps)
    result, mean, variance = operators.batch_norm(x, weight, bias, eps)
    count = x.numel() // x.shape[1]
    means = (1 - momentum) * means + momentum * mean
    variances = (1 - momentum) * variances + momentum * (variance * count / (count - 1))
    return result, mean, (variance + eps).rsqrt(), means, variances


def _batch_norm_backward(gradient: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    _, _, mean, inverse_deviation, training, _, wanted = rest
    if not training or x.dtype is not torch.float32:
        return decomposition_table[_BACKWARD](gradient, x, weight, *rest)
    gradients = operators.batch_norm_backward(x, weight, gradient, mean, inverse_deviation)
    return tuple(result if is_wanted else None for result, is_wanted in zip(gradients, wanted, strict=True))


BATCH_NORMS: dict[OpOverload, Callable[..., Any]] = {_FORWARD: _batch_norm, _BACKWARD: _batch_norm_backward}

# How many of each operator's results are images, which it writes fastest in the order of the convolutions around it.
_IMAGE_RESULTS: dict[object, int] = {
    operators.batch_norm: 1,
    operators.batch_norm_backward: 1,
    aten.convolution.default: 1,
    aten.convolution_backward.default: 1,
    aten.max_pool2d_with_indices.default: 2,
    aten.max_pool2d_with_indices_backward.default: 1,
    aten.avg_pool2d_backward.default: 1,
    aten._adaptive_avg_pool2d_backward.default: 1,
}

rules = Rules()


@rules.on(call(tuple(_IMAGE_RESULTS)))
def _keep_channels_last(node: fx.Node) -> None:
    items = [user for user in node.users if user.target is operator.getitem]
    for image in [node, *(item for item in items if args_of(item)[1] < _IMAGE_RESULTS[node.target])]:
        if is_tensor(image) and tensor_type(image).rank == 4:
            Facts(image).dim_order = operators.CHANNELS_LAST
