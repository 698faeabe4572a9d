"""Computes at export what depends on constants alone."""

import itertools
import operator

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.native.operators import conv_layer, linear_layer
from rushlight.exir.ir.editing import insert_constant, replace
from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import Facts, constant_of, has_effect, is_call, is_random, name_of, type_of
from rushlight.exir.ir.patterns import ANY_CALL
from rushlight.exir.ir.rules import Rules
from rushlight.exir.ir.types import tensors_in

# How much one fold may add to the file. It admits masks and position tables, but no second copy of a tied weight.
_MOST_GROWTH = 64 * 1024

fold_constants = Rules()


@fold_constants.on(ANY_CALL)
def _fold(node: fx.Node) -> None:
    inputs = {item: tensor for item in node.all_input_nodes if (tensor := constant_of(item)) is not None}
    if len(inputs) < len(node.all_input_nodes) or not _is_worth_folding(node, inputs):
        return
    try:
        value = call_operator(node.target, fx.node.map_arg(node.args, inputs.__getitem__))
    except (RuntimeError, IndexError):
        # It then fails when it runs, with its line, and only if its branch is taken.
        return
    name = name_of(max(inputs, key=lambda item: inputs[item].nbytes, default=None))
    parts = {node: value} if isinstance(value, torch.Tensor) else {user: value[user.args[1]] for user in node.users}
    for part, tensor in parts.items():
        replace(part, insert_constant(node, tensor, name))


def _is_worth_folding(node: fx.Node, inputs: dict[fx.Node, torch.Tensor]) -> bool:
    if not isinstance(node.target, OpOverload) or is_random(node) or has_effect(node) or Facts(node).dim_order:
        return False
    several = isinstance(type_of(node), tuple)
    if several and any(user.target is not operator.getitem for user in node.users):
        return False
    made = tensors_in(type_of(node))
    if not made or not all(tensor.is_static for tensor in made):
        return False
    freed = sum(tensor.nbytes for item, tensor in inputs.items() if _is_freed(item))
    return sum(int(tensor.numel) * tensor.dtype.itemsize for tensor in made) <= freed + _MOST_GROWTH


def _is_freed(constant: fx.Node) -> bool:
    """By folding one of its users. A layer will have a packed copy of its own."""
    others = (user for user in constant.users if not is_call(user, linear_layer, conv_layer))
    return len(list(itertools.islice(others, 2))) == 1
