"""Computes at export what depends on constants alone."""

import operator

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import calls, constant_of, has_effect, insert_constant, is_random, replace, type_of
from rushlight.exir.ir.types import tensors_in

# How much one fold may add to the file. It admits masks and position tables, but no second copy of a tied weight.
_MOST_GROWTH = 64 * 1024


def fold_constants(graph: fx.Graph) -> None:
    for node in calls(graph):
        inputs = {item: tensor for item in node.all_input_nodes if (tensor := constant_of(item)) is not None}
        if len(inputs) < len(node.all_input_nodes) or not _is_worth_folding(node, inputs):
            continue
        try:
            value = call_operator(node.target, fx.node.map_arg(node.args, inputs.__getitem__))
        except (RuntimeError, IndexError):
            # It then fails when it runs, with its line, and only if its branch is taken.
            continue
        name = max(inputs, key=lambda item: inputs[item].nbytes).meta.get("name", "") if inputs else ""
        if isinstance(value, torch.Tensor):
            replace(node, insert_constant(node, value, name))
            continue
        for user in list(node.users):
            replace(user, insert_constant(node, value[user.args[1]], name))


def _is_worth_folding(node: fx.Node, inputs: dict[fx.Node, torch.Tensor]) -> bool:
    if not isinstance(node.target, OpOverload) or is_random(node) or has_effect(node) or "dim_order" in node.meta:
        return False
    several = isinstance(type_of(node), tuple)
    if several and any(user.target is not operator.getitem for user in node.users):
        return False
    made = tensors_in(type_of(node))
    if not made or not all(tensor.is_static for tensor in made):
        return False
    freed = sum(tensor.nbytes for item, tensor in inputs.items() if len(item.users) == 1)
    return sum(int(tensor.numel) * tensor.dtype.itemsize for tensor in made) <= freed + _MOST_GROWTH
