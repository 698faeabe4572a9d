"""Removes work that changes nothing. The graph is functional, and layouts are not chosen yet."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import fx

from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    bypass,
    calls,
    constant_of,
    erase,
    has_effect,
    insert,
    insert_size,
    is_call,
    is_random,
    rewrite,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.types import NumberType, TensorType

_IDENTITIES = (aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default)
_IDENTITIES_IF_TYPE_STAYS = (aten.view.default, aten.expand.default, aten._to_copy.default, aten.squeeze.dims)
_CHECKS_OF_TRACING = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)
_PRODUCTS = (aten.mm.default, aten.bmm.default)
_EMPTY = (aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)


def simplify(graph: fx.Graph) -> None:
    for node in calls(graph):
        if _is_all_zeros(node):
            rewrite(node, aten.full.default, list(tensor_type(node).shape), 0, tensor_type(node).dtype)
        elif node.target in _RULES:
            _RULES[node.target](node)
        elif isinstance(type_ := type_of(node), NumberType) and isinstance(type_.value, int | float):
            _replace_with_number(node, type_.value)
    _merge_duplicates(graph)
    for node in reversed(graph.nodes):
        if node.op in ("call_function", "get_attr") and not node.users and not has_effect(node):
            graph.erase_node(node)


def _is_all_zeros(node: fx.Node) -> bool:
    """A result with no elements, or a product over none."""
    type_ = type_of(node)
    if not isinstance(type_, TensorType) or not type_.is_static or not node.all_input_nodes:
        return False
    return type_.numel == 0 or (node.target in _PRODUCTS and tensor_type(node.args[0]).numel == 0)


def _bypass(node: fx.Node) -> None:
    bypass(node, args_of(node)[0])


def _bypass_if_type_stays(node: fx.Node) -> None:
    if type_of(node) == type_of(node.args[0]):
        _bypass(node)


def _view(node: fx.Node) -> None:
    while _is_reshape(inner := args_of(node)[0]):
        node.update_arg(0, inner.args[0])
        if not inner.users:
            erase(inner)
    _bypass_if_type_stays(node)


def _is_reshape(node: fx.Node) -> bool:
    if is_call(node, aten.permute.default):
        source, order = args_of(node)
        moved = [axis for axis in order if tensor_type(source).shape[axis] != 1]
        return moved == sorted(moved)
    return is_call(node, aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)


def _permute(node: fx.Node) -> None:
    source, order = args_of(node)
    order = [axis % len(order) for axis in order]
    if is_call(source, aten.permute.default):
        source, order = source.args[0], [source.args[1][axis] for axis in order]
    node.args = (source, order)
    if order == sorted(order):
        _bypass(node)


def _pad(node: fx.Node) -> None:
    if all(amount == 0 for amount in args_of(node)[1]):
        _bypass(node)


def _slice_scatter(node: fx.Node) -> None:
    if type_of(node) == type_of(node.args[1]):
        bypass(node, args_of(node)[1])


def _copy(node: fx.Node) -> None:
    """The functional copy takes only a shape and a dtype from its first argument, which it need not keep alive."""
    destination, value, _ = args_of(node)
    wanted, given = tensor_type(node), type_of(value)
    if not isinstance(given, TensorType) or given.rank > wanted.rank:
        return
    if given.dtype != wanted.dtype:
        value = insert(node, TensorType(wanted.dtype, given.shape), aten._to_copy.default, value, wanted.dtype)
    if given.shape != wanted.shape:
        sizes = [insert_size(node, destination, axis) for axis in range(wanted.rank)]
        value = insert(node, wanted, aten.expand.default, value, sizes)
    bypass(node, value)


def _empty(node: fx.Node) -> None:
    # Zeros make a run's result the same every time.
    rewrite(node, aten.full.default, node.args[0], 0, tensor_type(node).dtype)


def _replace_with_number(node: fx.Node, number: float) -> None:
    for user in list(node.users):
        user.args = fx.node.map_arg(user.args, lambda item: number if item is node else item)


_RULES: dict[object, Callable[[fx.Node], None]] = {
    **dict.fromkeys(_IDENTITIES, _bypass),
    **dict.fromkeys(_IDENTITIES_IF_TYPE_STAYS, _bypass_if_type_stays),
    **dict.fromkeys(_CHECKS_OF_TRACING, erase),
    **dict.fromkeys(_EMPTY, _empty),
    aten.view.default: _view,
    aten.permute.default: _permute,
    aten.constant_pad_nd.default: _pad,
    aten.slice.Tensor: _bypass_if_type_stays,
    aten.slice_scatter.default: _slice_scatter,
    aten.copy.default: _copy,
}


def _merge_duplicates(graph: fx.Graph) -> None:
    seen: dict[Hashable, fx.Node] = {}
    for node in list(graph.nodes):
        constant = constant_of(node)
        if constant is not None:
            key: Hashable = id(constant)
        elif node.op == "call_function" and not is_random(node):
            key = node.target, _frozen(node.args), node.meta.get("dim_order")
        else:
            continue
        first = seen.setdefault(key, node)
        if first is not node:
            node.replace_all_uses_with(first)
            graph.erase_node(node)


def _frozen(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but each gives another result.
    return value if isinstance(value, fx.Node) else repr(value)
