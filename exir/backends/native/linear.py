"""Fuses matrix products whose right side is a constant."""

from typing import Any

from torch import Tensor, float32, fx

from rushlight.exir.backends.native import operators
from rushlight.exir.backends.native.epilogue import Epilogue
from rushlight.exir.backends.native.matching import is_float32
from rushlight.exir.backends.native.panels import pack_panels
from rushlight.exir.ir.nodes import (
    args_of,
    aten,
    calls,
    constant_of,
    insert,
    insert_constant,
    insert_permute,
    insert_size,
    insert_view,
    is_call,
    only_user,
    replace,
    rewrite,
    tensor_type,
)


def is_fusable_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    if input.dtype is not float32 or weight.ndim != 2 or not all(isinstance(n, int) and n for n in weight.shape):
        return False
    return bias is None or (bias.ndim == 1 and isinstance(bias.shape[0], int) and bias.shape[0] == weight.shape[0])


def fuse_linear_layers(graph: fx.Graph) -> None:
    for node in calls(graph, aten.mm.default, aten.addmm.default):
        _respell_as_linear(node)
    panels_of: dict[fx.Node, Tensor] = {}
    for node in calls(graph, aten.linear.default):
        if constant_of(node.args[1]) is None:
            _dissolve(node)
        else:
            _fuse(node, panels_of)
    for node in calls(graph, aten.embedding.default):
        table, indices = args_of(node)[:2]
        if table in panels_of:
            panels = insert_constant(node, panels_of[table], table.meta.get("name", ""))
            rewrite(node, operators.embedding, panels, tensor_type(table).shape[0], indices)


def _fuse(node: fx.Node, panels_of: dict[fx.Node, Tensor]) -> None:
    x, weight, bias = args_of(node)
    type_, name = tensor_type(node), weight.meta.get("name", "")
    # Scaling a weight that has other uses would put it in the file twice.
    epilogue = Epilogue(node, type_.rank - 1, bias, may_scale=len(weight.users) == 1 and weight not in panels_of)
    if weight not in panels_of:
        panels_of[weight] = pack_panels(epilogue.scaled(weight.meta["constant"]))
    panels = insert_constant(epilogue.last, panels_of[weight], name)
    fused = insert(epilogue.last, type_, operators.linear, x, panels, type_.shape[-1], *epilogue.arguments(name))
    contiguous = tuple(range(type_.rank))
    fused.meta.update(origin=node.meta["origin"], needs={0: contiguous, 3: (0,), 4: contiguous})
    epilogue.finish(fused)


def _respell_as_linear(node: fx.Node) -> None:
    """`x @ weight`, which PyTorch has flattened to two axes."""
    arguments: tuple[Any, ...] = args_of(node) if is_call(node, aten.addmm.default) else (None, *args_of(node))
    bias, x, right, *factors = arguments
    features = tensor_type(node).shape[1]
    if not is_float32(node) or factors not in ([], [1, 1]) or tensor_type(right).numel == 0:
        return
    if bias is not None and tensor_type(bias).shape != (features,):
        return
    if is_call(right, aten.permute.default) and constant_of(right.args[0]) is not None:
        weight = right.args[0]
    elif (constant := constant_of(right)) is not None:
        weight = insert_constant(node, constant.T, right.meta.get("name", ""))
    else:
        return
    result = only_user(node)
    if is_call(x, aten.view.default) and result is not None and is_call(result, aten.view.default):
        *leading, depth = tensor_type(x.args[0]).shape or (None,)
        if depth == tensor_type(x).shape[1] and tensor_type(result).shape == (*leading, features):
            x, node = x.args[0], result
    rewrite(node, aten.linear.default, x, weight, bias)


def _dissolve(node: fx.Node) -> None:
    """A weight that is computed at run time can't be packed."""
    x, weight, bias = args_of(node)
    type_ = tensor_type(node)
    features, depth = tensor_type(weight).shape
    rows = type_.reshaped(*type_.shape[:-1]).numel
    left = insert(node, type_.reshaped(rows, depth), aten.view.default, x, [-1, depth])
    right = insert_permute(node, weight, [1, 0])
    call = (aten.mm.default,) if bias is None else (aten.addmm.default, bias)
    product = insert(node, type_.reshaped(rows, features), *call, left, right)
    replace(
        node, insert_view(node, product, [*(insert_size(node, x, axis) for axis in range(type_.rank - 1)), features])
    )
