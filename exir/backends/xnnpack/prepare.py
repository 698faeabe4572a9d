"""Respells calls so that XNNPACK can take them. The graph stays plain ATen, so any node may still be left outside."""

import torch
from torch import Tensor, fx

from rushlight.exir.backends.native.epilogue import BATCH_NORM, batch_norm_as_affine
from rushlight.exir.backends.native.matching import float32
from rushlight.exir.ir.editing import insert, insert_constant, rewrite
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    constant_of,
    first_result_alone,
    is_call,
    name_of,
    origin_of,
    tensor_of,
    tensor_type,
)
from rushlight.exir.ir.patterns import call
from rushlight.exir.ir.rules import Rules
from rushlight.exir.passes.simplify import simplify

_rules = Rules()


def prepare(graph: fx.Graph) -> None:
    _rules(graph)
    simplify(graph)


@_rules.on(call(BATCH_NORM, float32("x")))
def _dissolve_batch_norm(node: fx.Node, x: fx.Node) -> None:
    result = first_result_alone(node)
    scale, shift = batch_norm_as_affine(*node.args[1:])
    if result is None or scale is None or shift is None:
        return
    if _takes_a_scale(x):
        _fold_into_layer(result, x, scale, shift)
        return
    factor, term = (
        insert_constant(
            result, values.float().view(-1, *[1] * (tensor_type(x).rank - 2)), name_of(node.all_input_nodes[1])
        )
        for values in (scale, shift)
    )
    rewrite(result, aten.add.Tensor, insert(result, tensor_type(x), aten.mul.Tensor, x, factor), term)


def _takes_a_scale(layer: fx.Node) -> bool:
    is_linear = is_call(layer, aten.linear.default) and tensor_type(layer).rank == 2
    if len(layer.users) != 1 or not (is_linear or is_call(layer, aten.convolution.default)):
        return False
    weight, bias = args_of(layer)[1:3]
    # Scaling a weight that has other uses would put it in the file twice.
    return (
        constant_of(weight) is not None and len(weight.users) == 1 and (bias is None or constant_of(bias) is not None)
    )


def _fold_into_layer(result: fx.Node, layer: fx.Node, scale: Tensor, shift: Tensor) -> None:
    x, weight, bias, *options = args_of(layer)
    values: Tensor = tensor_of(weight)
    if options and options[3]:
        # A transposed convolution's weight is [channels, features of a group, ...].
        factors = scale.view(options[5], -1).repeat_interleave(len(values) // options[5], 0)
    else:
        factors = scale[:, None]
    scaled = (values * factors.view(*factors.shape, *[1] * (values.ndim - 2))).to(torch.float32)
    offsets = shift if bias is None else tensor_of(bias) * scale + shift
    constants = [
        insert_constant(layer, scaled, name_of(weight)),
        insert_constant(layer, offsets.float(), name_of(bias or weight)),
    ]
    rewrite(result, layer.target, x, *constants, *options, origin=origin_of(layer))


@_rules.on(call(aten.view.default))
def _infer_the_dynamic_size(view: fx.Node) -> None:
    """Then the view needs no `sym_size`, which could not be inside a delegate."""
    shape = tensor_type(view).shape
    if sum(not isinstance(size, int) for size in shape) == 1 and 0 not in shape:
        view.update_arg(1, [size if isinstance(size, int) else -1 for size in shape])
