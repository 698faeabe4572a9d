"""Lets a linear layer trade places with the calls that move its rows, so that it can take in what follows them."""

from torch import fx

from rushlight.exir.backends.native.matching import add, float32
from rushlight.exir.ir.editing import erase, insert
from rushlight.exir.ir.nodes import (
    Facts,
    args_of,
    aten,
    constant_of,
    is_call,
    only_user,
    origin_of,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.patterns import call, match, named
from rushlight.exir.ir.rules import Rules

rules = Rules()


@rules.on(call(aten.linear.default, "x", named("weight", where=lambda value: constant_of(value) is not None), "bias"))
def _before_a_residual(node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None) -> None:
    """As where windows are put back in order, after the last layer of attention, which keeps the width."""
    chain = [node]
    while (user := only_user(chain[-1])) is not None and _moves_whole_rows(user):
        chain.append(user)
    last = chain[-1]
    found = match(named("sum", add("last", float32("other"))), only_user(last), last=last)
    is_residual = found and found.other is not last and type_of(found.other) == type_of(last)
    has_fixed_bias = bias is None or constant_of(bias) is not None
    if last is node or type_of(x) != type_of(node) or not (found and is_residual and has_fixed_bias):
        return
    layer = insert(found.sum, type_of(last), node.target, last, weight, bias, origin=origin_of(node))
    found.sum.replace_input_with(last, layer)
    Facts(layer).source = Facts(last).source
    for step in chain:
        Facts(step).source = None
    chain[1].update_arg(0, x)
    erase(node)


def _moves_whole_rows(node: fx.Node) -> bool:
    if not is_call(node, aten.view.default, aten.permute.default, aten.roll.default, aten.slice.Tensor):
        return False
    x, *options = args_of(node)
    rank = tensor_type(x).rank
    if node.target is aten.view.default:
        return tensor_type(node).shape[-1:] == tensor_type(x).shape[-1:]
    if node.target is aten.permute.default:
        return bool(options[0][-1] % rank == rank - 1)
    axes = options[1] if node.target is aten.roll.default else options[:1]
    return bool(axes) and all(axis % rank != rank - 1 for axis in axes)
