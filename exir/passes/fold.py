"""Computes at export what depends on constants alone.

A call whose result would make the file too large stays, but may still go with a later one that reads it: the squares
of a weight are as large as the weight, and their sum is not.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from rushlight.exir.backends.native.operators import conv_layer, linear_layer
from rushlight.exir.ir.editing import insert_constant, replace
from rushlight.exir.ir.interpreter import call_operator
from rushlight.exir.ir.nodes import (
    Facts,
    calls,
    constant_of,
    has_effect,
    is_call,
    is_pointwise,
    is_random,
    name_of,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.types import tensors_in

# How much any fold may add to the file. It admits small masks and position tables, but no second copy of a tied weight.
_MOST_GROWTH = 64 * 1024
# Larger tables, such as the position biases of attention, may together take this share of the weights' bytes.
_SHARE_OF_TABLES = 1 / 16
# No value on the way to a result may be larger than this, unless one of the constants that it comes from is.
_LARGEST_STEP = 256 * 2**20


def fold_constants(graph: fx.Graph) -> None:
    left: set[fx.Node] = set()  # Calls that could have been folded, but for their size.
    kept: dict[fx.Node, Any] = {}  # The values of some of those, which more calls will read.
    for node in calls(graph):
        is_known = all(item in left or constant_of(item) is not None for item in node.all_input_nodes)
        if is_known and _can_fold(node) and not _fold(node, _steps_to(node, left), kept):
            left.add(node)


def _can_fold(node: fx.Node) -> bool:
    is_operator = isinstance(node.target, OpOverload) or node.target is operator.getitem
    if not is_operator or is_random(node) or has_effect(node) or Facts(node).dim_order:
        return False
    if isinstance(type_of(node), tuple) and any(user.target is not operator.getitem for user in node.users):
        return False
    made = tensors_in(type_of(node))
    return bool(made) and all(tensor.is_static for tensor in made)


def _steps_to(node: fx.Node, left: set[fx.Node]) -> list[fx.Node]:
    """The calls that compute it from constants, in order."""
    steps, pending = {node}, [node]
    while pending:
        earlier = left.intersection(pending.pop().all_input_nodes) - steps
        steps |= earlier
        pending += earlier
    return sorted(steps)


def _fold(node: fx.Node, steps: list[fx.Node], kept: dict[fx.Node, Any]) -> bool:
    constants = list(dict.fromkeys(item for step in steps for item in step.all_input_nodes if item.op == "get_attr"))
    freed = _freed(steps, constants)
    is_table = _bytes(node) > _bytes(*(item for item in freed if not Facts(item).is_table)) + _MOST_GROWTH
    if _bytes(node) > _bytes(*freed) + _MOST_GROWTH and not _is_worth_a_table(node, constants, freed):
        return False
    if max(map(_bytes, steps)) > max([_LARGEST_STEP, *map(_bytes, constants)]) + _MOST_GROWTH:
        return False
    try:
        value = _compute(steps, kept)
    except (RuntimeError, IndexError):
        # It then fails when it runs, with its line, and only if its branch is taken.
        return False
    name = name_of(max(constants, key=_bytes, default=None))
    parts = {node: value} if isinstance(value, torch.Tensor) else {user: value[user.args[1]] for user in node.users}
    for part, tensor in parts.items():
        # A view would keep alive all of what was computed on the way.
        is_part = len(steps) > 1 and tensor.untyped_storage().nbytes() > tensor.nbytes
        constant = insert_constant(node, tensor.clone() if is_part else tensor, name)
        Facts(constant).is_table = is_table
        replace(part, constant)
    for step in [step for step in kept if step._erased or _bytes(*kept) > _LARGEST_STEP]:
        del kept[step]
    return True


def _freed(steps: list[fx.Node], constants: list[fx.Node]) -> list[fx.Node]:
    """The constants that go if the last step is folded. A layer will have a packed copy of its own."""
    gone = {steps[-1]}
    for step in reversed(steps):
        if gone.issuperset(step.users):
            gone.add(step)

    def stays(user: fx.Node) -> bool:
        return user not in gone and not is_call(user, linear_layer, conv_layer)

    return [constant for constant in constants if not any(map(stays, constant.users))]


def _is_worth_a_table(node: fx.Node, constants: list[fx.Node], freed: list[fx.Node]) -> bool:
    # A view costs a run nothing, and what only fills or broadcasts is as quickly computed as read.
    inputs = node.all_input_nodes
    only_spreads = not inputs or (is_pointwise(node) and all(_count(item) < _count(node) for item in inputs))
    # Nor is it a table if it is a weight over again, or a wider form of one.
    weights = (item for item in constants if not Facts(item).is_table and tensor_type(item).dtype is not torch.bool)
    is_weight = any(2 * _count(item) >= _count(node) for item in weights)
    if getattr(node.target, "is_view", False) or only_spreads or is_weight:
        return False
    stored = [item for item in node.graph.nodes if constant_of(item) is not None]
    tables = [item for item in stored if Facts(item).is_table]
    kept = (item for item in tables if item not in freed)
    return _bytes(node, *kept) <= _SHARE_OF_TABLES * (_bytes(*stored) - _bytes(*tables))


def _compute(steps: list[fx.Node], kept: dict[fx.Node, Any]) -> Any:
    """The value of the last. Those that it reads are added to `kept`, and no other outlives its last use."""
    needed = _steps_to(steps[-1], set(steps).difference(kept))
    values, last_use = dict(kept), {item: step for step in needed for item in step.all_input_nodes}
    for step in needed:
        arguments = fx.node.map_arg(step.args, lambda item: values.get(item, constant_of(item)))
        values[step] = call_operator(step.target, arguments)
        for item in step.all_input_nodes:
            if last_use[item] is step and item in values:
                value = values.pop(item)
                if step is needed[-1]:
                    kept[item] = value
    return values[steps[-1]]


def _count(node: fx.Node) -> int:
    return sum(int(tensor.numel) for tensor in tensors_in(type_of(node)))


def _bytes(*nodes: fx.Node) -> int:
    return sum(int(tensor.numel) * tensor.dtype.itemsize for node in nodes for tensor in tensors_in(type_of(node)))
