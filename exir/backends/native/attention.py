"""Fuses attention, be it `scaled_dot_product_attention` or two matrix products around a softmax."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.matching import ADD, FUSED_DTYPES, div, float32, mul, number, number_of
from rushlight.exir.ir.editing import (
    insert,
    insert_constant,
    insert_copy,
    insert_permute,
    insert_size,
    replace,
    rewrite,
)
from rushlight.exir.ir.nodes import args_of, aten, calls, constant_of, is_call, is_tensor, tensor_type, type_of
from rushlight.exir.ir.patterns import call, either, match, named
from rushlight.exir.ir.rules import Rules, require
from rushlight.exir.ir.types import NumberType

rules = Rules()

# A score that is filled with this or less has no weight beside any real one.
_HIDING_SCORE = -1e9
_FILLER = named("filler", where=lambda value: (number_of(value) or 0) <= torch.finfo(torch.float16).min)
_FILLED_IF = call(aten.masked_fill.Scalar, "scores", "condition", _FILLER) | call(
    aten.where.self, "condition", _FILLER, "scores"
)
_FILLED_UNLESS = call(aten.where.self, "condition", "scores", _FILLER)
_REPEATED = call(
    aten.view.default, named("wide", call(aten.expand.default, call(aten.unsqueeze.default, "heads", either(2, -3))))
)
_WIDE_SCORES = named("wide", call(aten.view.default, float32("scores")))
_MASKED_BY_WINDOW = call(aten.view.default, named("total", call(ADD, _WIDE_SCORES, float32("mask"), 1)))
_MASKED_TWICE = call(ADD, named("biased", call(ADD, float32("scores"), float32("bias"), 1)), float32("mask"), 1)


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
    if query.dtype not in FUSED_DTYPES or dropout_p or not 2 <= query.ndim == key.ndim == value.ndim <= 4:
        return False
    if attn_mask is not None and (
        attn_mask.dtype not in (torch.bool, torch.float32, query.dtype) or attn_mask.ndim > query.ndim
    ):
        return False
    if not isinstance(query.shape[-1], int) or query.shape[-1] == 0 or not isinstance(scale, float | int | None):
        return False
    shared = -3 if enable_gqa else -2  # The kernel broadcasts no other axis.
    pairs = [(query.shape[:shared], key.shape[:shared]), (key.shape[:-1], value.shape[:-1])]
    return all(statically_known_true(sym_eq(tuple(a), tuple(b))) for a, b in pairs)


@rules.on(call(aten.scaled_dot_product_attention.default))
def _attention(node: fx.Node) -> None:
    query, key, value, mask, _, causal, scale, _ = args_of(node)
    scale = tensor_type(query).shape[-1] ** -0.5 if scale is None else scale
    query, key, value = (_with_four_axes(node, x) for x in (query, key, value))
    _replace(node, query, key, value, mask, causal, float(scale), safe=True, fills=False)


@rules.on(call(aten._softmax.default, named("masked", _MASKED_BY_WINDOW)))
def _mask_of_windows(
    node: fx.Node, masked: fx.Node, total: fx.Node, wide: fx.Node, scores: fx.Node, mask: fx.Node
) -> None:
    """Swin splits the batch into images and windows to add each window's mask. This repeats the mask instead."""
    shape = tensor_type(wide).shape
    is_split = len(shape) == 5 and tensor_type(scores).shape[1:] == shape[2:] and type_of(total) == type_of(wide)
    if not is_split or type_of(masked) != type_of(scores) or not tensor_type(mask).is_static or not _is_product(scores):
        return
    own = ((1,) * 3 + tensor_type(mask).shape)[-3:]
    sizes = [_size(masked, wide, 0), _size(masked, wide, 1), *own]
    mask = insert(masked, tensor_type(mask).reshaped(*shape[:2], *own), aten.expand.default, mask, sizes)
    mask = insert_copy(masked, mask)
    type_ = tensor_type(mask).reshaped(tensor_type(scores).shape[0], *own)
    rewrite(masked, aten.add.Tensor, scores, insert(masked, type_, aten.view.default, mask, [-1, *own]))


@rules.on(call(aten._softmax.default, named("masked", _MASKED_TWICE)))
def _bias_and_mask(
    node: fx.Node, masked: fx.Node, biased: fx.Node, scores: fx.Node, bias: fx.Node, mask: fx.Node
) -> None:
    """Adds them to each other first, since attention takes one mask."""
    if not _is_product(scores) or len(biased.users) > 1 or type_of(scores) != type_of(masked):
        return
    pairs = itertools.zip_longest(*(reversed(tensor_type(x).shape) for x in (bias, mask)), fillvalue=1)
    type_ = tensor_type(mask).reshaped(*reversed([other if one == 1 else one for one, other in pairs]))
    rewrite(masked, aten.add.Tensor, scores, insert(masked, type_, aten.add.Tensor, bias, mask))


@rules.on(call(aten.bmm.default, float32("weights"), "value"))
def _spelled_attention(node: fx.Node, weights: fx.Node, value: fx.Node) -> None:
    softmax: Any = weights
    while is_call(softmax, aten.view.default):
        softmax = softmax.args[0]
    if not (found := match(call(aten._softmax.default, "scores", "axis"), softmax)):
        return
    scores = _Scores(weights)
    while scores.product is not softmax and scores.step_back():
        pass
    require(scores.product is softmax and len(softmax.users) == 1, "its softmax has other uses, or is reshaped")
    require(found.axis in (-1, tensor_type(softmax).rank - 1), "its softmax is not over the last axis")
    scores.product = found.scores
    while scores.step_back():
        pass
    masks = [mask for mask in (scores.added, scores.condition) if mask is not None]
    is_product = is_call(scores.product, aten.bmm.default) and len(scores.product.users) == 1 and len(masks) <= 1
    require(is_product, "its scores have other uses, or are more than a product with a scale and one mask")
    is_ambiguous = scores.heads and any(is_tensor(mask) and _is_flat(mask, scores.heads) for mask in masks)
    require(not is_ambiguous, "its mask has three axes, and may count batches and heads as one")
    query, turned_key, value = (_split_heads(node, x, scores.heads) for x in (*scores.product.args, value))
    turned_key, key_scale = _unscaled(turned_key)
    found = match(call(aten.permute.default, "key", [0, 1, 3, 2]), turned_key)
    key = found.key if found else insert_permute(node, turned_key, [0, 1, 3, 2])
    fills = scores.condition is not None
    _replace(node, query, key, value, scores.mask(node), False, scores.scale * key_scale, safe=False, fills=fills)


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
    """The float32 tensor that `x` is a multiple of, and the factor."""
    if found := match(mul(float32("x"), number("factor")), x):
        return found.x, number_of(found.factor)
    found = match(div(float32("x"), named("divisor", where=number_of)), x)
    return (found.x, 1 / number_of(found.divisor)) if found else (x, 1.0)


def _heads(x: fx.Node) -> Any:
    return tensor_type(x).shape[1]


def _unrepeated(x: Any) -> Any:
    """The keys or values before the model repeated each head for a group of queries."""
    if found := match(_REPEATED, x):
        shape, wide, own = (tensor_type(item).shape for item in (found.heads, found.wide, x))
        if len(shape) == 4 and shape == wide[:2] + wide[3:] and own[:1] + own[2:] == shape[:1] + shape[2:]:
            return found.heads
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
        source, factor = _unscaled(node)
        self.scale *= factor
        return None if source is node else source

    def _take_mask(self, node: fx.Node) -> Any:
        found = match(call(ADD, float32("scores"), float32("mask"), 1), node)
        if not found or self.scale != 1 or self.added or type_of(found.scores) != type_of(node):
            return None
        self.added = found.mask
        return found.scores

    def _take_fill(self, node: fx.Node) -> Any:
        found = match(_FILLED_IF | _FILLED_UNLESS, node)
        if not found or self.scale != 1 or self.added or self.condition or type_of(found.scores) != type_of(node):
            return None
        self.condition, self.fills_if, self.filler = (
            found.condition,
            bool(match(_FILLED_IF, node)),
            number_of(found.filler),
        )
        return found.scores

    def mask(self, before: fx.Node) -> fx.Node | None:
        if self.condition is None:
            return self.added
        choices = [torch.tensor(self.filler), torch.tensor(0.0)][:: 1 if self.fills_if else -1]
        if (constant := constant_of(self.condition)) is not None:
            return insert_constant(before, torch.where(constant, choices[0], choices[1]))
        type_ = tensor_type(before).reshaped(*tensor_type(self.condition).shape)
        return insert(before, type_, aten.where.self, self.condition, *(insert_constant(before, x) for x in choices))


def _is_product(node: fx.Node) -> bool:
    """Whether it is a batch of matrix products, perhaps scaled and masked."""
    scores = _Scores(node)
    while scores.step_back():
        pass
    return is_call(scores.product, aten.bmm.default)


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
