"""Fuses linear layers and convolutions whose weight is a constant."""

from typing import Any

from torch import Tensor, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.epilogue import Epilogue
from rushlight.exir.backends.native.matching import FUSED_DTYPES, has_plain_options, is_float32, require_fixed
from rushlight.exir.backends.native.transposed import conv_transpose_layer, turned
from rushlight.exir.ir.editing import insert, insert_constant, insert_permute, insert_size, rewrite
from rushlight.exir.ir.nodes import Facts, aten, constant_of, is_call, name_of, only_user, tensor_of, tensor_type
from rushlight.exir.ir.patterns import call, match, named
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.ir.types import TensorType

products, linears, convolutions = Rules(), Rules(), Rules()

_WEIGHT = named("weight", where=lambda value: constant_of(value) is not None)
# Each tap is a product of its own, and a narrower one would leave most lanes idle.
_FEWEST_TRANSPOSED_CHANNELS = 8
_COMPUTED = "its weight is computed at run time, or is a view of a shared one, and so is not packed"


def is_fusable_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    if input.dtype not in FUSED_DTYPES or weight.ndim != 2 or not all(isinstance(n, int) and n for n in weight.shape):
        return False
    return bias is None or (bias.ndim == 1 and isinstance(bias.shape[0], int) and bias.shape[0] == weight.shape[0])


@products.on(call(aten.mm.default, "x", "right") | call(aten.addmm.default, "bias", "x", "right", 1, 1))
def _respell_as_linear(node: fx.Node, x: Any, right: fx.Node, bias: fx.Node | None = None) -> None:
    """`x @ weight`, which PyTorch has flattened to two axes."""
    features = tensor_type(node).shape[1]
    permuted = match(call(aten.permute.default, _WEIGHT), right)
    require(is_float32(node) and tensor_type(right).numel != 0, "its weight is empty, or not float32")
    require(bias is None or tensor_type(bias).shape == (features,), "what it adds is not one number for each column")
    require(permuted or constant_of(right) is not None, _COMPUTED)
    weight = permuted.weight if permuted else insert_constant(node, tensor_of(right).T, name_of(right))
    result = only_user(node)
    if is_call(x, aten.view.default) and result is not None and is_call(result, aten.view.default):
        *leading, depth = tensor_type(x.args[0]).shape or (None,)
        if depth == tensor_type(x).shape[1] and tensor_type(result).shape == (*leading, features):
            x, node = x.args[0], result
    rewrite(node, aten.linear.default, x, weight, bias)


@linears.on(call(aten.linear.default, "x", _WEIGHT, "bias"))
def _linear(node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None) -> None:
    epilogue = Epilogue(node, tensor_type(node).rank - 1, weight, bias)
    epilogue.finish(epilogue.insert(tensor_type(node), operators.linear_layer, x, *epilogue.arguments()))


@linears.on(call(aten.linear.default, "x", "weight", "bias"))
def _dissolve(node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None) -> None:
    type_ = tensor_type(node)
    features, depth = tensor_type(weight).shape
    rows = type_.reshaped(*type_.shape[:-1]).numel
    left = insert(node, type_.reshaped(rows, depth), aten.view.default, x, [-1, depth])
    right = insert_permute(node, weight, [1, 0])
    head = (aten.mm.default,) if bias is None else (aten.addmm.default, bias)
    product = insert(node, type_.reshaped(rows, features), *head, left, right)
    Facts(product).objection = _COMPUTED
    rewrite(
        node, aten.view.default, product, [*(insert_size(node, x, axis) for axis in range(type_.rank - 1)), features]
    )


@convolutions.on(call(aten.convolution.default, "x", "weight", "bias"))
def _convolution(node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None) -> None:
    options: Any = node.args[3:]
    stride, padding, dilation, transposed, output_padding, groups = options
    type_ = tensor_type(node)
    require(type_.rank <= 4, "3-D convolutions are not fused")
    require(is_float32(node) and tensor_type(weight).numel != 0, "its weight is empty, or not float32")
    require(constant_of(weight) is not None, _COMPUTED)
    require_fixed(options)

    def as_2d(values: list[int], filler: int) -> list[int]:
        return [filler, values[0]] if type_.rank == 3 else [values[0], values[-1]]

    def as_images(value: Any) -> Any:
        if value is None or type_.rank == 4:
            return value
        return insert(epilogue.last, image_type(tensor_type(value)), aten.unsqueeze.default, value, 2)

    windows = [as_2d(stride, 1), as_2d(padding, 0) * 2, as_2d(dilation, 1)]
    if transposed:
        layer, weight, windows = _for_transposed(node, weight, groups, *windows, as_2d(output_padding, 0))
    else:
        layer, (x, extra) = operators.conv_layer, _without_padding(x)
        windows[1] = [given + more for given, more in zip(windows[1], extra, strict=True)]
    epilogue = Epilogue(node, 1, weight, bias)
    head = [as_images(x)]
    weight, bias, residual, *activation = epilogue.arguments()
    head += [weight, groups, *windows]
    fused = epilogue.insert(image_type(type_), layer, *head, bias, as_images(residual), *activation)
    epilogue.finish(fused if type_.rank == 4 else insert(epilogue.last, type_, aten.squeeze.dims, fused, [2]))


def _for_transposed(
    node: fx.Node, weight: fx.Node, groups: int, *windows: list[int]
) -> tuple[Any, fx.Node, list[list[int]]]:
    """The layer, its weight and its windows. With strides of 1 it is a plain one, whose kernel is flipped."""
    stride, padding, dilation, output_padding = windows
    tensor = turned(tensor_of(weight), groups)
    kernel = operators.with_height(tensor).shape[2:]
    around = [(size - 1) * step - cut for size, step, cut in zip(kernel, dilation, padding, strict=False)]
    if stride == [1, 1] and min(around) >= 0:
        after = [amount + more for amount, more in zip(around, output_padding, strict=True)]
        flipped = insert_constant(node, tensor.flip(list(range(2, tensor.ndim))), name_of(weight))
        return operators.conv_layer, flipped, [stride, around + after, dilation]
    is_wide = min(len(tensor) // groups, tensor.shape[1]) >= _FEWEST_TRANSPOSED_CHANNELS
    require(is_wide, "with so few channels in a group, ATen's kernel is quicker for a transposed convolution")
    return conv_transpose_layer, insert_constant(node, tensor, name_of(weight)), list(windows)


def image_type(type_: TensorType) -> TensorType:
    return type_ if type_.rank == 4 else type_.reshaped(*type_.shape[:2], 1, type_.shape[2])


def _without_padding(x: fx.Node) -> tuple[fx.Node, list[int]]:
    """The images before the model padded them with zeros, and that padding as [top, left, bottom, right]."""
    if pad := match(call(aten.constant_pad_nd.default, "source", named("amounts", where=has_plain_options), 0), x):
        is_spatial = not any(pad.amounts[2 * (tensor_type(x).rank - 2) :])
        if is_spatial and min(pad.amounts, default=0) >= 0 and tensor_type(pad.source).numel != 0:
            left, right, top, bottom = [*pad.amounts, 0, 0, 0, 0][:4]
            return pad.source, [top, left, bottom, right]
    return x, [0, 0, 0, 0]
