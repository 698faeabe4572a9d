"""Has the layers of a bfloat16 or float16 model, and the arithmetic around them, compute in float32.

The fusions then find a float32 model, and packing narrows its weights again. A value is still rounded to 16 bits where
the model casts it, and wherever something other than smooth arithmetic reads it: a comparison, `floor`, a write to
state, an output. All its readers then get the rounded value, so that they agree.
"""

import operator
from typing import Any

import torch
from torch import fx

from rushlight.exir.backends.native.matching import ADD, DIV, MUL, SUB, is_float32, mul, number_of
from rushlight.exir.backends.native.storage import NARROW_DTYPES
from rushlight.exir.ir.deferred import Deferred
from rushlight.exir.ir.editing import insert, insert_constant, replace
from rushlight.exir.ir.nodes import (
    Facts,
    args_of,
    aten,
    calls,
    constant_of,
    is_call,
    is_tensor,
    name_of,
    only_user,
    tensor_of,
    tensor_type,
    type_of,
)
from rushlight.exir.ir.patterns import call, match
from rushlight.exir.ir.types import TensorType, Type, tensors_in

_CAST = aten._to_copy.default
# The argument that fusing needs as a float32 constant, however large.
_FUSED_CONSTANT: dict[object, int] = {
    aten.addmm.default: 2,
    aten.convolution.default: 1,
    aten.embedding.default: 0,
    aten.linear.default: 1,
    aten.mm.default: 1,
    aten.scaled_dot_product_attention.default: 3,
}
# Widening spreads from these. Arithmetic that is connected to none of them has nothing to gain.
_FUSABLE = {
    *_FUSED_CONSTANT,
    aten.bmm.default,
    aten.instance_norm.default,
    aten.mean.dim,
    aten.native_group_norm.default,
    aten.native_layer_norm.default,
    aten.var_mean.correction,
}
_SMOOTH = {
    *_FUSABLE,
    *ADD,
    *SUB,
    *MUL,
    *DIV,
    *(getattr(aten, name).default for name in ("abs", "neg", "reciprocal", "square", "sqrt", "rsqrt", "exp", "erf")),
    *(getattr(aten, name).default for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "softplus", "glu")),
    *(getattr(aten, name).default for name in ("sigmoid", "tanh", "hardtanh", "hardswish", "hardsigmoid")),
    *(getattr(aten, name).default for name in ("clamp", "maximum", "minimum", "amax", "_softmax", "_log_softmax")),
    aten._adaptive_avg_pool2d.default,
    aten._native_batch_norm_legit_no_training.default,
    aten.avg_pool2d.default,
    aten.linalg_vector_norm.default,
    aten.masked_fill.Scalar,
    aten.max_pool2d_with_indices.default,
    aten.pow.Tensor_Scalar,
    aten.rsub.Scalar,
    aten.sum.dim_IntList,
    aten.upsample_bilinear2d.vec,
    aten.var.correction,
    aten.where.self,
}
# These only move numbers. Those that pick a part stay narrow if their input is, since the part is less to convert.
_PICKS = {
    aten.index.Tensor,
    aten.index_select.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.split_with_sizes.default,
}
_MOVES = {
    *_PICKS,
    *(getattr(aten, name).default for name in ("view", "permute", "unsqueeze", "expand", "cat", "roll", "repeat")),
    aten.constant_pad_nd.default,
    aten.reflection_pad2d.default,
    aten.squeeze.dims,
    aten.upsample_nearest2d.vec,
}
# Models compute these in float32 for accuracy's sake, and cast back only to go on in their own dtype.
_NORMALIZED = call(aten._softmax.default) | mul(..., call(aten.rsqrt.default) | call(aten.pow.Tensor_Scalar, ..., -0.5))
# A constant with more elements, unless it is fused, stays narrow in the file and is converted in each run.
_SMALL_CONSTANT = 32 * 1024
_CONVERTS = "it converts between the model's 16 bits and the float32 in which its arithmetic is done"


def widen(graph: fx.Graph) -> None:
    if not any(_is_narrow(type_of(node)) for node in graph.nodes):
        return
    takers: set[fx.Node] = set()  # The calls that can take their operands unrounded.
    for node in reversed(list(calls(graph))):
        if _is_smooth(node) or (_only_moves(node) and takers.issuperset(node.users)):
            takers.add(node)
    region = _connected({node for node in takers if _is_narrow(type_of(node))})
    rounded = {node for node in region if not takers.issuperset(node.users)}
    widener = _Widener()
    for node in calls(graph):
        follows_input = node.target in (*_PICKS, operator.getitem)
        if node in region and not (follows_input and _is_narrow(type_of(node.args[0]))):
            widener.widen(node, node in rounded)
        elif node in takers and is_float32(node):
            widener.share_casts(node)
    for node in calls(graph, _CAST):
        if type_of(node) == type_of(source := args_of(node)[0]):
            Facts(node).source = Facts(node).source or Facts(source).source
            replace(node, source)


def _is_narrow(type_: Type) -> bool:
    return any(tensor.dtype in NARROW_DTYPES for tensor in tensors_in(type_))


def _is_smooth(node: fx.Node) -> bool:
    """Whether more digits in its operands can only make its result better."""
    if node.target is operator.getitem:
        return _is_smooth(args_of(node)[0])
    if any(isinstance(value, torch.dtype) and value is not torch.float32 for value in node.args):
        return False
    if node.target is aten.convolution.default:
        # The ATen kernel of the other ones widens a constant weight once, at load.
        return tensor_type(node).rank <= 4 and not node.args[6]
    if node.target is aten.embedding.default:
        return constant_of(node.args[0]) is not None
    if node.target in (*ADD, *SUB) and _is_narrow(type_of(node)):
        # Adding a number that leaves no bits for a fraction is a way to round.
        return all(abs(number_of(value) or 0) * torch.finfo(tensor_type(node).dtype).eps < 1 for value in node.args[:2])
    return node.target in (*_SMOOTH, aten.sym_size.int) or (node.target is _CAST and is_float32(node))


def _only_moves(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _only_moves(args_of(node)[0])
    if node.target is _CAST and _is_narrow(type_of(node)) and not any(is_call(user, _CAST) for user in node.users):
        source = args_of(node)[0]
        return is_float32(source) and len(source.users) == 1 and match(_NORMALIZED, source) is not None
    return node.target in _MOVES


def _connected(nodes: set[fx.Node]) -> set[fx.Node]:
    """Those that can be reached, through the others, from one that may be fused."""
    pending = [node for node in nodes if node.target in _FUSABLE]
    reached = set(pending)
    while pending:
        node = pending.pop()
        pending += (found := nodes.intersection([*node.all_input_nodes, *node.users]) - reached)
        reached |= found
    return reached


def _widened(type_: Type) -> Type:
    if isinstance(type_, tuple):
        return tuple(map(_widened, type_))
    return TensorType(torch.float32, type_.shape) if isinstance(type_, TensorType) and _is_narrow(type_) else type_


def _cast(before: fx.Node, x: fx.Node, dtype: torch.dtype) -> fx.Node:
    cast = insert(before, TensorType(dtype, tensor_type(x).shape), _CAST, x, dtype)
    Facts(cast).objection = _CONVERTS
    return cast


def _widened_constant(before: fx.Node, x: fx.Node) -> fx.Node:
    """Rules read the numbers of a scalar or a vector one by one, which takes a plain tensor."""
    tensor = tensor_of(x)
    return insert_constant(before, Deferred(tensor) if tensor.squeeze().ndim > 1 else tensor.float(), name_of(x))


class _Widener:
    def __init__(self) -> None:
        self._floats: dict[tuple[fx.Node, bool], fx.Node] = {}

    def widen(self, node: fx.Node, is_rounded: bool) -> None:
        facts = Facts(node)
        own_type, source, users = facts.type, facts.source, list(node.users)
        if node.target is _CAST:
            node.update_arg(1, torch.float32)
        if is_call(node, aten.add.Tensor) and tensor_type(node).dtype is torch.float16 and _feeds_softmax(node):
            _deepen_mask(node)
        for item in node.all_input_nodes:
            if _is_narrow(type_of(item)):
                node.replace_input_with(item, self._as_float(item, node))
                if not item.users and item.op == "get_attr":
                    node.graph.erase_node(item)
        facts.type, facts.source = _widened(own_type), None
        if is_rounded:
            assert isinstance(own_type, TensorType)
            narrow = _cast(node.next, node, own_type.dtype)
            Facts(narrow).source, Facts(narrow).origin = source, facts.origin
            for user in users:
                user.replace_input_with(node, narrow)

    def share_casts(self, node: fx.Node) -> None:
        """Of a call that gives float32 anyway. A pattern must find one node for a value, however it was converted."""
        for item in node.all_input_nodes:
            if node.target is not _CAST:
                node.replace_input_with(item, self._floats.get((item, False), item))
            elif constant_of(item) is not None and any(_is_fused_constant(node, user) for user in node.users):
                replace(node, _widened_constant(node, item))
            elif _is_narrow(type_of(item)) and (first := self._floats.setdefault((item, False), node)) is not node:
                replace(node, first)

    def _as_float(self, x: fx.Node, user: fx.Node) -> fx.Node:
        constant = constant_of(x)
        is_folded = constant is not None and (constant.numel() <= _SMALL_CONSTANT or _is_fused_constant(x, user))
        if (x, is_folded) not in self._floats:
            self._floats[x, is_folded] = _widened_constant(user, x) if is_folded else _cast(user, x, torch.float32)
        return self._floats[x, is_folded]


def _is_fused_constant(x: fx.Node, user: fx.Node) -> bool:
    if is_call(user, aten.permute.default):
        return any(
            _is_fused_constant(user, item) for item in user.users if is_call(item, aten.mm.default, aten.addmm.default)
        )
    if user.target in _FUSED_CONSTANT:
        return user.args[_FUSED_CONSTANT[user.target]] is x
    return is_call(user, aten.add.Tensor) and _feeds_softmax(user)


def _feeds_softmax(node: fx.Node) -> bool:
    user = only_user(node)
    if user is not None and is_call(user, aten.view.default, aten.clamp.default, aten.maximum.default, _CAST):
        return _feeds_softmax(user)
    return is_call(user, aten._softmax.default, aten._log_softmax.default)


def _is_product(value: Any) -> bool:
    """Maybe scaled, cast or reshaped."""
    while is_call(value, aten.view.default, _CAST, *MUL, *DIV):
        value = max(value.all_input_nodes, key=lambda item: is_tensor(item) and tensor_type(item).rank)
    return is_call(value, aten.bmm.default, aten.mm.default)


def _deepen_mask(node: fx.Node) -> None:
    """float16's lowest number swallows a score that is added to it. In float32 only a far lower one does."""
    is_whole = [type_of(item) in (type_of(node), _widened(type_of(node))) for item in node.args[:2]]
    is_mask_first = not is_whole[0] or (is_whole[1] and _is_product(node.args[1]) and not _is_product(node.args[0]))
    index = 0 if is_mask_first else 1
    mask: Any = node.args[index]
    lowest, deeper = torch.finfo(torch.float16).min, torch.finfo(torch.float32).min
    if (constant := constant_of(mask)) is not None:
        node.update_arg(index, insert_constant(node, constant.float().masked_fill(constant == lowest, deeper)))
    elif is_tensor(mask):
        mask = _cast(node, _cast(node, mask, torch.float16), torch.float32)
        hidden = insert(node, TensorType(torch.bool, tensor_type(mask).shape), aten.eq.Scalar, mask, lowest)
        node.update_arg(index, insert(node, type_of(mask), aten.masked_fill.Scalar, mask, hidden, deeper))
