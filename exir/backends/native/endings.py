"""Has a packed layer run a chain of element-wise calls on its results, while those are still in the cache."""

from torch import fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.activations import Activation
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.native.programs import Writer
from rushlight.exir.backends.native.steps import Chain, spell_activation, write_chain
from rushlight.exir.backends.native.transposed import conv_transpose2d
from rushlight.exir.ir.editing import all_arguments, insert, insert_permute, replace
from rushlight.exir.ir.nodes import args_of, aten, is_call, named_args, origin_of, tensor_type
from rushlight.exir.ir.rules import require
from rushlight.exir.ir.types import inverse

# Timed on a Zen 5, a quantized layer or a norm of rows is no quicker with a program than with a pass after it.
_LAYERS = (
    operators.linear,
    operators.conv2d,
    conv_transpose2d,
    operators.depthwise_conv2d,
    operators.group_norm,
    operators.channel_affine,
)


def follows_layer(node: fx.Node) -> bool:
    return is_call(_layer_behind(node)[0], *_LAYERS)


def end_layer(chain: Chain, result: fx.Node, others: list[fx.Node]) -> None:
    """`result` comes from the layer. One of the `others` that the chain reads can take the place of its residual."""
    last = max(chain)
    layer, views = _layer_behind(result)
    arguments = named_args(layer)
    activation = Activation(arguments["activation"], arguments["alpha"], arguments["beta"])
    require(chain.issuperset(result.users), "the result of the layer before it has other uses")
    require(tensor_type(result) == tensor_type(last), "it broadcasts the result of the layer before it")
    residual = arguments.get("residual")
    require(len(others) <= ("residual" in arguments and residual is None), "a layer reads only one more tensor")
    axes = _layer_axes(result, views)
    fits = all(_fits(other, layer, axes) for other in others)
    require(fits, "a layer reads only float32 of its own sizes, or with a number for each channel")

    step = Writer(2 if others or residual else 1, rough="a")
    x = spell_activation(step, step("add", "a", "b") if residual else "a", activation)
    program = write_chain(step, chain, {result: x} | dict.fromkeys(others, "b"))
    arguments |= {"activation": program, "alpha": 0.0, "beta": 0.0}
    if others:
        arguments["residual"] = _lined_up(last, others[0], layer, axes)
    op = _LAYERS[_LAYERS.index(layer.target)]
    new = insert(last, tensor_type(layer), op, *all_arguments(op, (), arguments), origin=origin_of(layer))
    for view in reversed(views):
        new = insert(last, tensor_type(view), view.target, new, *view.args[1:])
    replace(last, new)


def _layer_behind(node: fx.Node) -> tuple[fx.Node, list[fx.Node]]:
    """Also the views from the node back to that call. A 1-D convolution ends in a squeeze."""
    views = []
    while is_call(node, aten.permute.default, aten.squeeze.dims) and len(args_of(node)[0].users) == 1:
        views.append(node)
        node = args_of(node)[0]
    return node, views


def _layer_axes(result: fx.Node, views: list[fx.Node]) -> list[int]:
    """Which axis of the layer each axis of the result is."""
    axes = list(range(tensor_type(result).rank))
    for view in views:
        source = tensor_type(view.args[0])
        kept = [axis % source.rank for axis in args_of(view)[1]]
        if view.target is aten.squeeze.dims:
            kept = [axis for axis in range(source.rank) if axis not in kept or source.shape[axis] != 1]
        require(len(kept) == tensor_type(view).rank, "which axes are squeezed depends on the sizes")
        axes = [kept[axis] for axis in axes]
    return axes


def _padded_axes(operand: fx.Node, layer: fx.Node, axes: list[int]) -> list[int]:
    """The same for an operand, once it has been given the layer's rank by leading axes of size 1."""
    own = axes[len(axes) - tensor_type(operand).rank :]
    return [axis for axis in range(tensor_type(layer).rank) if axis not in own] + own


def _fits(operand: fx.Node, layer: fx.Node, axes: list[int]) -> bool:
    shape = tensor_type(layer).shape
    channel_axis = len(shape) - 1 if layer.target is operators.linear else 1
    sizes = dict(zip(_padded_axes(operand, layer, axes)[::-1], tensor_type(operand).shape[::-1], strict=False))
    lined_up = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    by_channel = tuple(size if axis == channel_axis else 1 for axis, size in enumerate(shape))
    return is_float32(operand) and lined_up in (shape, by_channel)


def _lined_up(before: fx.Node, operand: fx.Node, layer: fx.Node, axes: list[int]) -> fx.Node:
    order = inverse(_padded_axes(operand, layer, axes))
    while (type_ := tensor_type(operand)).rank < len(order):
        operand = insert(before, type_.reshaped(1, *type_.shape), aten.unsqueeze.default, operand, 0)
    return insert_permute(before, operand, order)
