"""The fused operators, each defined by what it computes in PyTorch. Their kernels are in runtime/kernels/fused.

Files hold these names and layouts, so neither may change: a new layout gets a new name. Only the `_layer` ones
never reach a file: they stand for a layer between fusing and packing.

Panels are float32, bfloat16 or float16, and all arithmetic is float32. With 16-bit panels a layer's bias may have two
rows: a scale for each feature's weights, and then the bias itself.

An `activation` is a name, or a program (programs.py). A program is given the `residual` as its second operand, in place
of its being added, and that may then also have one number for each channel, with sizes of 1 along the other axes.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverload

from rushlight.exir.backends.native import programs
from rushlight.exir.backends.native.panels import PANEL, unpack_panels
from rushlight.exir.backends.target import KernelLayout

_library = torch.library.Library("rushlight", "FRAGMENT")

_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "none": lambda x, alpha, beta: x,
    "relu": lambda x, alpha, beta: F.relu(x),
    "clamp": lambda x, alpha, beta: x.clamp(alpha, beta),
    "leaky_relu": lambda x, alpha, beta: F.leaky_relu(x, alpha),
    "gelu": lambda x, alpha, beta: F.gelu(x),
    "gelu_tanh": lambda x, alpha, beta: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x, alpha, beta: x * torch.sigmoid(1.702 * x),
    "silu": lambda x, alpha, beta: F.silu(x),
    "sigmoid": lambda x, alpha, beta: x.sigmoid(),
    "tanh": lambda x, alpha, beta: x.tanh(),
    "hardswish": lambda x, alpha, beta: F.hardswish(x),
    "hardsigmoid": lambda x, alpha, beta: F.hardsigmoid(x),
}

ACTIVATION = "str activation, float alpha, float beta"
EPILOGUE = f"Tensor? bias, Tensor? residual, {ACTIVATION}"
# Padding is [top, left, bottom, right].
WINDOWS = "int[] stride, int[] padding, int[] dilation"

CHANNELS_LAST = (0, 2, 3, 1)
ON_ROWS, ON_PIXELS, STRIDED = KernelLayout(), KernelLayout(CHANNELS_LAST), KernelLayout(dense=False)
ON_CHANNEL_SLICES = KernelLayout(CHANNELS_LAST, gaps=("input", "result"))
OVER_ROWS, OVER_PIXELS = KernelLayout(overwrites=("input",)), KernelLayout(CHANNELS_LAST, overwrites=("input",))
OVER_OPERANDS = KernelLayout(dense=False, strided_result=True, follows_input=True, overwrites=("operands",))
LAYOUTS: dict[object, KernelLayout] = {}


def define(
    parameters: str, layout: KernelLayout = STRIDED, results: str = "Tensor", tags: tuple[torch.Tag, ...] = ()
) -> Callable[[Callable[..., Any]], OpOverload]:
    def define(reference: Callable[..., Any]) -> OpOverload:
        name = reference.__name__
        _library.define(f"{name}({parameters}) -> {results}", tags=tags)
        _library.impl(name, reference, "CompositeExplicitAutograd")
        op: OpOverload = getattr(torch.ops.rushlight, name).default
        LAYOUTS[op] = layout
        return op

    return define


def finish(x: Tensor, residual: Tensor | None, activation: str, alpha: float, beta: float) -> Tensor:
    if programs.is_program(activation):
        return programs.evaluate(activation, [x] if residual is None else [x, residual])
    return _ACTIVATIONS[activation](x if residual is None else x + residual, alpha, beta)


@define("Tensor[] operands, str program", OVER_OPERANDS, tags=(torch.Tag.pointwise,))
def elementwise(operands: list[Tensor], program: str) -> Tensor:
    """The operands are broadcast together, and may have any real dtype."""
    return programs.evaluate(program, operands)


def with_height(weight: Tensor) -> Tensor:
    return weight.unsqueeze(2) if weight.ndim == 3 else weight


@define(f"Tensor input, Tensor weight, {EPILOGUE}")
def linear_layer(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    return finish(F.linear(x, weight, bias), *rest)


@define(f"Tensor input, Tensor weight, int groups, {WINDOWS}, {EPILOGUE}")
def conv_layer(x: Tensor, weight: Tensor, groups: int, *rest: Any) -> Tensor:
    stride, (top, left, bottom, right), dilation, bias, *epilogue = rest
    padded = F.pad(x, [left, right, top, bottom])
    return finish(F.conv2d(padded, with_height(weight), bias, stride, 0, dilation, groups), *epilogue)


def _unpacked(panels: Tensor, features: int, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    weight = unpack_panels(panels, features).to(dtype)
    return (weight, bias) if bias is None or bias.ndim == 1 else (weight * bias[0, :, None], bias[1])


@define(f"Tensor input, Tensor panels, int features, {EPILOGUE}", ON_ROWS)
def linear(x: Tensor, panels: Tensor, features: int, bias: Tensor | None, *rest: Any) -> Any:
    return linear_layer(x, *_unpacked(panels, features, bias, x.dtype), *rest)


@define("Tensor panels, int rows, Tensor indices")
def embedding(panels: Tensor, rows: int, indices: Tensor) -> Tensor:
    """Looks up rows of a linear layer's weight, so that a tied table is stored once."""
    checked = F.embedding(indices, torch.arange(rows, device=panels.device)[:, None])[..., 0]
    return panels[0].mT[checked // PANEL, checked % PANEL].to(torch.promote_types(panels.dtype, torch.float32))


def unpacked_kernel(
    panels: Tensor, features: int, kernel: list[int], bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """The depth of a convolution's panels runs over (height, width, channel)."""
    weight, bias = _unpacked(panels, features, bias, dtype)
    return weight.unflatten(1, [*kernel, -1]).movedim(3, 1), bias


@define(f"Tensor input, Tensor panels, int features, int[] kernel, {WINDOWS}, {EPILOGUE}", ON_CHANNEL_SLICES)
def conv2d(x: Tensor, panels: Tensor, features: int, kernel: list[int], *rest: Any) -> Any:
    stride, padding, dilation, bias, *epilogue = rest
    weight, bias = unpacked_kernel(panels, features, kernel, bias, x.dtype)
    return conv_layer(x, weight, len(panels), stride, padding, dilation, bias, *epilogue)


@define(f"Tensor input, Tensor weight, {WINDOWS}, {EPILOGUE}", ON_CHANNEL_SLICES)
def depthwise_conv2d(x: Tensor, weight: Tensor, *rest: Any) -> Any:
    """The weight is [height, width, channels]."""
    return conv_layer(x, weight.permute(2, 0, 1).unsqueeze(1), weight.shape[2], *rest)


def _activation_of(layer: str) -> str:
    return f"Tensor? {layer}_bias, str {layer}_activation, float {layer}_alpha, float {layer}_beta"


@define(
    f"Tensor input, Tensor? expansion, {_activation_of('expansion')}, Tensor weight, int[] stride, int[] padding, "
    f"{_activation_of('depthwise')}, Tensor? projection, int features, {EPILOGUE}",
    ON_CHANNEL_SLICES,
)
def separable_conv2d(x: Tensor, expansion: Tensor | None, *rest: Any) -> Tensor:
    """A depthwise convolution between two 1×1 ones, each of which is left out, with its epilogue, if it is None."""
    first, (weight, stride, padding), middle, (projection, features, *last) = rest[:4], rest[4:7], rest[7:11], rest[11:]
    pointwise = [1, 1], [1, 1], [0] * 4, [1, 1]
    if expansion is not None:
        x = conv2d(x, expansion, weight.shape[2], *pointwise, first[0], None, *first[1:])
    x = depthwise_conv2d(x, weight, stride, padding, [1, 1], middle[0], None, *middle[1:])
    result: Tensor = x if projection is None else conv2d(x, projection, features, *pointwise, *last)
    return result


@define("Tensor input, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode", ON_CHANNEL_SLICES)
def max_pool2d(x: Tensor, *windows: Any) -> Tensor:
    return torch.max_pool2d(x, *windows)


@define("Tensor input", KernelLayout(CHANNELS_LAST, gaps=("input",)))
def spatial_mean(x: Tensor) -> Tensor:
    return x.mean([2, 3], keepdim=True)


@define(f"Tensor input, Tensor scale, Tensor shift, {ACTIVATION}", replace(ON_CHANNEL_SLICES, overwrites=("input",)))
def channel_affine(x: Tensor, scale: Tensor, shift: Tensor, *activation: Any) -> Tensor:
    return finish(x * scale[:, None, None] + shift[:, None, None], None, *activation)


@define(f"Tensor input, int groups, Tensor? weight, Tensor? bias, float eps, {ACTIVATION}", OVER_PIXELS)
def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, *rest: Any) -> Tensor:
    return finish(torch.group_norm(x.contiguous(), groups, weight, bias, eps), None, *rest)


ATTENTION = "Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float scale, bool safe, bool fills"
# Models go on to merge the heads, which this order makes a view.
ON_HEADS = KernelLayout((0, 2, 1, 3), dense=False, by_rows=("mask",))


@define(ATTENTION, ON_HEADS)
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float, safe: bool, fills: bool
) -> Tensor:
    """Of [batch, heads, length, size]. A query whose keys are all masked gives zeros if `safe`, and otherwise NaN.

    The mask is added to the scores or, if it `fills`, replaces them where it is not 0.
    """
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    scores = query @ key.mT * scale
    if mask is not None:
        mask = torch.where(mask, 0.0, -math.inf) if mask.dtype is torch.bool else mask
        scores = torch.where(mask == 0, scores, mask) if fills else scores + mask
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[2:], dtype=torch.bool).triu(1), -math.inf)
    weights = scores.softmax(-1)
    if safe:
        weights = weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    return weights @ value


@define("Tensor input, Tensor cos, Tensor sin", ON_HEADS)
def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE, of [batch, heads, length, size]. Each element turns with the one that is half a head away."""
    low, high = x.tensor_split(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


@define("Tensor input, Tensor? weight, Tensor? bias, float eps", OVER_ROWS)
def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """The weight and the bias are vectors, or have the input's rank and a row for each item of the batch."""
    if all(factor is None or factor.ndim == 1 for factor in (weight, bias)):
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)
    return F.layer_norm(x, x.shape[-1:], eps=eps) * (1 if weight is None else weight) + (0 if bias is None else bias)


@define("Tensor input, Tensor? weight, float eps", OVER_ROWS)
def rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """The weight is as a layer norm's."""
    normalized = F.rms_norm(x, list(x.shape[-1:]), eps=eps)
    return normalized if weight is None else normalized * weight


@define("Tensor input, Tensor? weight, Tensor? bias, float eps", results="(Tensor, Tensor, Tensor)")
def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """In training mode. Also gives each channel's mean and biased variance."""
    variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    return torch.native_batch_norm(x, weight, bias, None, None, True, 0, eps)[0].contiguous(), mean, variance


@define("Tensor input, Tensor? weight, Tensor gradient, Tensor mean, Tensor invstd", results="(Tensor, Tensor, Tensor)")
def batch_norm_backward(x: Tensor, weight: Tensor | None, gradient: Tensor, mean: Tensor, invstd: Tensor) -> Any:
    """The gradients of the input, the weight and the bias."""
    weight = torch.ones_like(mean) if weight is None else weight
    backward = torch.ops.aten.native_batch_norm_backward
    of_input, *rest = backward(gradient, x, weight, None, None, mean, invstd, True, 0, [True] * 3)
    return of_input.contiguous(), *rest
