"""Removes work that changes nothing. The graph is functional, and layouts are not chosen yet."""

import operator
from collections.abc import Hashable
from typing import Any

from torch import fx

from rushlight.exir.ir.editing import bypass, erase, insert, insert_size, remove_dead_code, rewrite
from rushlight.exir.ir.nodes import (
    Facts,
    args_of,
    aten,
    constant_of,
    is_call,
    is_random,
    is_tensor,
    key_of,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.patterns import ANY_CALL, call, match
from rushlight.exir.ir.rules import Rules
from rushlight.exir.ir.types import NumberType, TensorType

_rules = Rules()


def simplify(graph: fx.Graph) -> None:
    _rules(graph)
    _merge_duplicates(graph)
    remove_dead_code(graph)


@_rules.on(ANY_CALL)
def _known_result(node: fx.Node) -> None:
    """A fixed number, a result with no elements, or a product over none."""
    type_ = type_of(node)
    if isinstance(type_, NumberType) and isinstance(type_.value, int | float):
        # If it depends on data, it is only known because of an assertion, which must still see the real one.
        for user in [user for user in node.users if is_tensor(user) or not _comes_from_data(node)]:
            user.args = fx.node.map_arg(user.args, lambda item: type_.value if item is node else item)
    elif isinstance(type_, TensorType) and type_.is_static and node.all_input_nodes:
        is_product = is_call(node, aten.mm.default, aten.bmm.default)
        if type_.numel == 0 or (is_product and tensor_type(node.args[0]).numel == 0):
            rewrite(node, aten.full.default, list(type_.shape), 0, type_.dtype)


def _comes_from_data(node: fx.Node) -> bool:
    """Whether it is a number that was read from a tensor, or one that is computed from such."""
    is_number = isinstance(type_of(node), NumberType)
    return is_call(node, aten._local_scalar_dense.default) or (
        is_number and any(map(_comes_from_data, node.all_input_nodes))
    )


@_rules.on(call((aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)))
def _check_of_tracing(node: fx.Node) -> None:
    erase(node)


@_rules.on(call(aten._assert_scalar.default, call(operator.ge, call(aten.sym_storage_offset.default), 0)))
def _offset_of_a_view(node: fx.Node) -> None:
    """Where it depends on data, tracing asserts that it is not negative, which none is."""
    erase(node)


@_rules.on(call(aten.view.default))
def _view_of_a_view(node: fx.Node) -> None:
    while _is_reshape(inner := args_of(node)[0]):
        node.update_arg(0, inner.args[0])
        if not inner.users:
            erase(inner)


@_rules.on(call((aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default), "x"))
def _alias(node: fx.Node, x: fx.Node) -> None:
    bypass(node, x)


@_rules.on(call((aten.view.default, aten.expand.default, aten.squeeze.dims, aten.slice.Tensor), "x"))
@_rules.on(call(aten._to_copy.default, "x") | call(aten.slice_scatter.default, ..., "x"))
def _identity(node: fx.Node, x: fx.Node) -> None:
    # Ends that depend on data give the type that was asserted, and the call is what fails on others.
    is_cut = is_call(node, aten.slice.Tensor, aten.slice_scatter.default)
    if type_of(node) == type_of(x) and not (is_cut and any(map(_comes_from_data, node.all_input_nodes))):
        bypass(node, x)


@_rules.on(call(aten.unsqueeze.default, call(aten.squeeze.dims, "x")))
def _axis_put_back(node: fx.Node, x: fx.Node) -> None:
    """As between two 1-D convolutions, which run as 2-D ones."""
    _identity(node, x)


def _is_reshape(node: fx.Node) -> bool:
    if is_call(node, aten.permute.default):
        source, order = args_of(node)
        moved = [axis for axis in order if tensor_type(source).shape[axis] != 1]
        return moved == sorted(moved)
    return is_call(node, aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)


@_rules.on(call(aten.permute.default, "x", "order"))
def _permute(node: fx.Node, x: fx.Node, order: list[int]) -> None:
    order = [axis % len(order) for axis in order]
    if inner := match(call(aten.permute.default, "x", "order"), x):
        x, order = inner.x, [inner.order[axis] for axis in order]
    node.args = (x, order)
    if order == sorted(order):
        bypass(node, x)


@_rules.on(call(aten.constant_pad_nd.default, "x", "amounts"))
def _pad(node: fx.Node, x: fx.Node, amounts: list[Any]) -> None:
    if all(amount == 0 for amount in amounts):
        bypass(node, x)


@_rules.on(call(aten.copy.default, "destination", "value"))
def _copy(node: fx.Node, destination: fx.Node, value: fx.Node) -> None:
    """The functional copy takes only a shape and a dtype from its first argument, which it need not keep alive."""
    wanted, given = tensor_type(node), type_of(value)
    if not isinstance(given, TensorType) or given.rank > wanted.rank:
        return
    if given.dtype != wanted.dtype:
        value = insert(node, TensorType(wanted.dtype, given.shape), aten._to_copy.default, value, wanted.dtype)
    if given.shape != wanted.shape:
        sizes = [insert_size(node, destination, axis) for axis in range(wanted.rank)]
        value = insert(node, wanted, aten.expand.default, value, sizes)
    bypass(node, value)


@_rules.on(call((aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default), "sizes"))
def _empty(node: fx.Node, sizes: list[Any]) -> None:
    # Zeros make a run's result the same every time.
    rewrite(node, aten.full.default, sizes, 0, tensor_type(node).dtype)


def _merge_duplicates(graph: fx.Graph) -> None:
    seen: dict[Hashable, fx.Node] = {}
    for node in list(graph.nodes):
        constant = constant_of(node)
        if constant is not None:
            key: Hashable = id(constant)
        elif node.op == "call_function" and not is_random(node):
            key = node.target, key_of(node.args), Facts(node).dim_order
        else:
            continue
        first = seen.setdefault(key, node)
        if first is not node:
            node.replace_all_uses_with(first)
            erase(node)
