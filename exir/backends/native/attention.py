"""Fuses attention, be it `scaled_dot_product_attention` or two matrix products around a softmax."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import ADD, is_float32, number_of, operands, scaling
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    calls,
    constant_of,
    insert,
    insert_constant,
    insert_permute,
    insert_size,
    is_call,
    is_tensor,
    replace,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.types import NumberType

# Models go on to merge the heads, which this order makes a view.
_HEADS_INSIDE = (0, 2, 1, 3)
# A score that is filled with this or less has no weight beside any real one.
_HIDING_SCORE = -1e9


def is_fusable_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> bool:
    if query.dtype is not torch.float32 or dropout_p or not 2 <= query.ndim == key.ndim == value.ndim <= 4:
        return False
    if attn_mask is not None and (attn_mask.dtype not in (torch.bool, torch.float32) or attn_mask.ndim > query.ndim):
        return False
    if not isinstance(query.shape[-1], int) or query.shape[-1] == 0 or not isinstance(scale, float | int | None):
        return False
    shared = -3 if enable_gqa else -2  # The kernel broadcasts no other axis.
    pairs = [(query.shape[:shared], key.shape[:shared]), (key.shape[:-1], value.shape[:-1])]
    return all(statically_known_true(sym_eq(tuple(a), tuple(b))) for a, b in pairs)


def fuse_attention(graph: fx.Graph) -> None:
    for node in calls(graph, aten.scaled_dot_product_attention.default):
        query, key, value, mask, _, causal, scale, _ = args_of(node)
        scale = tensor_type(query).shape[-1] ** -0.5 if scale is None else scale
        query, key, value = (_with_four_axes(node, x) for x in (query, key, value))
        _replace(node, query, key, value, mask, causal, float(scale), safe=True, fills=False)
    for node in calls(graph, aten.bmm.default):
        if is_float32(node):
            _fuse_spelled(node)


def _replace(
    node: fx.Node, query: Any, key: Any, value: Any, mask: Any, causal: bool, scale: float, safe: bool, fills: bool
) -> None:
    (query, query_scale), (key, key_scale) = _unscaled(query), _unscaled(key)
    if type_of(key_heads := _unrepeated(key)) != type_of(key) and _heads(key_heads) == _heads(_unrepeated(value)):
        key, value = key_heads, _unrepeated(value)
    if (is_triangle := _plain_mask(mask, tensor_type(query).shape[2], tensor_type(key).shape[2])) is not None:
        mask, causal = None, causal or is_triangle
    type_ = tensor_type(query).reshaped(*tensor_type(query).shape[:3], tensor_type(value).shape[3])
    scale *= query_scale * key_scale
    fused = insert(node, type_, operators.attention, query, key, value, mask, causal, scale, safe, fills)
    fused.meta["dim_order"] = _HEADS_INSIDE
    rank = tensor_type(node).rank
    if rank < 4:
        sizes = [insert_size(node, fused, axis) for axis in (2, 3)]
        fused = insert(node, type_of(node), aten.view.default, fused, [-1, *sizes][3 - rank :])
    replace(node, fused)


def _with_four_axes(before: fx.Node, x: fx.Node) -> fx.Node:
    while (type_ := tensor_type(x)).rank < 4:
        x = insert(before, type_.reshaped(1, *type_.shape), aten.unsqueeze.default, x, 0)
    return x


def _unscaled(x: fx.Node) -> tuple[fx.Node, float]:
    return scaling(x) or (x, 1.0)


def _heads(x: fx.Node) -> Any:
    return tensor_type(x).shape[1]


def _unrepeated(x: Any) -> Any:
    """The keys or values before the model repeated each head for a group of queries."""
    if is_call(x, aten.view.default) and is_call(x.args[0], aten.expand.default):
        expanded = x.args[0]
        if is_call(expanded.args[0], aten.unsqueeze.default) and expanded.args[0].args[1] in (2, -3):
            source = expanded.args[0].args[0]
            shape, wide = tensor_type(source).shape, tensor_type(expanded).shape
            if len(shape) == 4 and shape == wide[:2] + wide[3:] and tensor_type(x).shape[::2] == shape[::2]:
                return source if tensor_type(x).shape[3] == shape[3] else x
    return x


def _plain_mask(mask: Any, queries: Any, keys: Any) -> bool | None:
    """False for a constant mask that hides nothing, True for a causal one, and None for any other."""
    constant = constant_of(mask)
    if constant is None:
        return None
    seen, hidden = (constant, ~constant) if constant.dtype is torch.bool else (constant == 0, constant <= _HIDING_SCORE)
    if seen.all():
        return False
    is_triangle = constant.shape[-2:] == (queries, keys) and (seen == torch.ones_like(seen).tril()).all()
    return True if is_triangle and (seen | hidden).all() else None


@dataclass
class _Scores:
    """node = product * scale + added, and then `filler` where `condition` is `fills_if`."""

    product: Any
    scale: float = 1.0
    added: fx.Node | None = None
    condition: fx.Node | None = None
    fills_if: bool = True
    filler: float = -math.inf
    heads: fx.Node | None = None  # A view with four axes.

    def step_back(self) -> bool:
        """Takes in the call that makes `product`, if it is one of those."""
        node = self.product
        if len(node.users) > 1:
            return False
        source = self._take_view(node) or self._take_scale(node) or self._take_mask(node) or self._take_fill(node)
        self.product = source or node
        return source is not None

    def _take_view(self, node: fx.Node) -> Any:
        if not is_call(node, aten.view.default):
            return None
        shapes = [tensor_type(x).shape for x in (node, node.args[0])]
        if any(len(shape) not in (3, 4) or shape[-2:] != shapes[0][-2:] for shape in shapes):
            return None
        if len(shapes[0]) == 4:
            if self.heads is not None and type_of(self.heads) != type_of(node):
                return None
            self.heads = node
        return node.args[0]

    def _take_scale(self, node: fx.Node) -> Any:
        match = scaling(node)
        if match is not None:
            self.scale *= match[1]
        return match and match[0]

    def _take_mask(self, node: fx.Node) -> Any:
        sides = operands(node, *ADD)
        if sides is None or self.scale != 1 or self.added is not None or not all(map(is_float32, sides)):
            return None
        if type_of(sides[0]) == type_of(node):
            self.added = sides[1]
            return sides[0]
        return None

    def _take_fill(self, node: fx.Node) -> Any:
        if self.scale != 1 or self.added is not None or self.condition is not None:
            return None
        if is_call(node, aten.masked_fill.Scalar):
            scores, condition, filler = args_of(node)
        elif is_call(node, aten.where.self):
            condition, filler, scores = args_of(node)
        else:
            return None
        fills_if = number_of(filler) is not None
        scores, number = (scores, number_of(filler)) if fills_if else (filler, number_of(scores))
        if number is None or not number <= _HIDING_SCORE or type_of(scores) != type_of(node):
            return None
        self.condition, self.fills_if, self.filler = condition, fills_if, number
        return scores

    def mask(self, before: fx.Node) -> fx.Node | None:
        if self.condition is None:
            return self.added
        choices = [torch.tensor(self.filler), torch.tensor(0.0)][:: 1 if self.fills_if else -1]
        if (constant := constant_of(self.condition)) is not None:
            return insert_constant(before, torch.where(constant, choices[0], choices[1]))
        type_ = tensor_type(before).reshaped(*tensor_type(self.condition).shape)
        return insert(before, type_, aten.where.self, self.condition, *(insert_constant(before, x) for x in choices))


def _fuse_spelled(node: fx.Node) -> None:
    weights, value = args_of(node)
    scores = _Scores(weights)
    while is_call(scores.product, aten.view.default) and scores.step_back():
        pass
    softmax = scores.product
    if not is_call(softmax, aten._softmax.default) or len(softmax.users) > 1:
        return
    if softmax.args[1] not in (-1, tensor_type(softmax).rank - 1):
        return
    scores.product = softmax.args[0]
    while scores.step_back():
        pass
    masks = [mask for mask in (scores.added, scores.condition) if mask is not None]
    if not is_call(scores.product, aten.bmm.default) or len(scores.product.users) > 1 or len(masks) > 1:
        return
    # A mask with three axes may count batches and heads as one.
    if scores.heads is not None and any(is_tensor(mask) and _is_flat(mask, scores.heads) for mask in masks):
        return
    query, turned_key = args_of(scores.product)
    query, turned_key, value = (_split_heads(node, x, scores.heads) for x in (query, turned_key, value))
    turned_key, key_scale = _unscaled(turned_key)
    if is_call(turned_key, aten.permute.default) and list(args_of(turned_key)[1]) == [0, 1, 3, 2]:
        key = turned_key.args[0]
    else:
        key = insert_permute(node, turned_key, [0, 1, 3, 2])
    fills = scores.condition is not None
    _replace(node, query, key, value, scores.mask(node), False, scores.scale * key_scale, safe=False, fills=fills)


def _is_flat(mask: fx.Node, heads: fx.Node) -> bool:
    shape = tensor_type(mask).shape
    return len(shape) == 3 and shape[0] not in (1, _heads(heads))


def _size(before: fx.Node, x: fx.Node, axis: int) -> fx.Node | int:
    """Takes a dynamic size from an earlier node if it can, so that nothing computes `x` for its size alone."""
    wanted = NumberType(int, tensor_type(x).shape[axis])
    known = (node for node in calls(before.graph, aten.sym_size.int) if node < before and type_of(node) == wanted)
    return next(known, None) or insert_size(before, x, axis)


def _split_heads(before: fx.Node, x: Any, like: fx.Node | None) -> Any:
    """Undoes the flattening of batches and heads that `bmm` needs."""
    if like is None:
        return _with_four_axes(before, x)
    type_ = tensor_type(x).reshaped(*tensor_type(like).shape[:2], *tensor_type(x).shape[1:])
    if is_call(x, aten.view.default) and type_of(x.args[0]) == type_:
        return x.args[0]
    sizes = [*args_of(like)[1][:2], *(_size(before, x, axis) for axis in (1, 2))]
    return insert(before, type_, aten.view.default, x, sizes)
