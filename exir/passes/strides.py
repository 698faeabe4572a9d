"""The strides of views, worked out for all input sizes at once."""

from collections.abc import Sequence
from typing import Any

from torch import fx

from rushlight.exir.ir.nodes import args_of, aten, tensor_type
from rushlight.exir.ir.types import DimOrder, Size, inverse, same_size

Strides = tuple[Size, ...]

_RESHAPES = (aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)
# Each shows all the elements of its source, once.
REARRANGING_VIEWS = (aten.permute.default, *_RESHAPES)


def dense_strides(shape: Sequence[Size], dim_order: Sequence[int]) -> Strides:
    strides: dict[int, Size] = {}
    step: Size = 1
    for axis in reversed(dim_order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides[axis] for axis in range(len(shape)))


def same_strides(shape: Sequence[Size], strides: Strides | None, others: Strides | None) -> bool:
    if strides is None or others is None:
        return False
    return all(size == 1 or same_size(a, b) for size, a, b in zip(shape, strides, others, strict=True))


def is_dense(shape: Sequence[Size], strides: Strides | None, dim_order: Sequence[int]) -> bool:
    return same_strides(shape, strides, dense_strides(shape, dim_order))


def has_gaps_only(shape: Sequence[Size], strides: Strides | None, dim_order: Sequence[int]) -> bool:
    """Whether it is all, or a slice, of the innermost axis of a tensor that is dense in that order."""
    if strides is None or is_dense(shape, strides, dim_order):
        return strides is not None
    *outer, inner = dim_order
    pitch, length = next((strides[axis] for axis in reversed(outer) if shape[axis] != 1), 0), shape[inner]
    wider = [*shape[:inner], pitch, *shape[inner + 1 :]]
    is_wider = isinstance(pitch, int) and isinstance(length, int) and pitch > length
    return is_wider and same_strides(shape, strides, dense_strides(wider, dim_order))


def order_of(shape: Sequence[Size], strides: Strides | None) -> DimOrder | None:
    """The axes from the widest step to the narrowest. Those of size 1 keep their places."""
    if strides is None:
        return None
    steps = {axis: _typical(stride) for axis, stride in enumerate(strides) if shape[axis] != 1}
    moved = iter(sorted(steps, key=lambda axis: -steps[axis]))
    return tuple(next(moved) if axis in steps else axis for axis in range(len(shape)))


def _typical(stride: Size) -> int:
    """Dense strides are products of sizes, so any size above 1 puts them in the right order."""
    return stride if isinstance(stride, int) else int(stride.subs(dict.fromkeys(stride.free_symbols, 1024)))


def view_strides(node: fx.Node, strides: Strides | None) -> Strides | None:
    """The strides of a view of a tensor with `strides`. None if they are unknown, or if there is no such view."""
    if strides is None:
        return None
    source, *rest = args_of(node)
    old, new = tensor_type(source).shape, tensor_type(node).shape
    if node.target is aten.permute.default:
        return tuple(strides[axis] for axis in rest[0])
    if node.target in _RESHAPES:
        return reshaped_strides(old, strides, new)
    if node.target is aten.select.int:
        return tuple(stride for axis, stride in enumerate(strides) if axis != rest[0] % len(old))
    if node.target is aten.slice.Tensor and isinstance(rest[3], int):
        return tuple(stride * rest[3] if axis == rest[0] % len(old) else stride for axis, stride in enumerate(strides))
    if node.target is aten.expand.default:
        kept = tuple(0 if size == 1 else stride for size, stride in zip(old, strides, strict=True))
        return (0,) * (len(new) - len(old)) + kept
    return None


def source_strides(view: fx.Node, strides: Strides | None) -> Strides | None:
    """Those that the source of one of the REARRANGING_VIEWS must have, for the view to have `strides`."""
    if strides is None:
        return None
    if view.target is aten.permute.default:
        return tuple(strides[axis] for axis in undoing(view))
    return reshaped_strides(tensor_type(view).shape, strides, tensor_type(args_of(view)[0]).shape)


def undoing(permute: fx.Node) -> list[int]:
    return inverse([axis % tensor_type(permute).rank for axis in args_of(permute)[1]])


def reshaped_strides(old: Sequence[Size], strides: Strides, new: Sequence[Size]) -> Strides | None:
    # Neighbouring axes that step through memory as one form a run. New axes must divide each run among them.
    runs: list[list[Any]] = []
    for size, stride in zip(old, strides, strict=True):
        if size != 1 and runs and same_size(runs[-1][1], size * stride):
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    if len(runs) <= 1:
        step = runs[0][1] if runs else 1
        return tuple(stride * step for stride in dense_strides(new, range(len(new))))
    result: list[Size] = []
    covered: Size = 1
    for size in reversed(new):
        result.append(covered * runs[-1][1] if runs else 1)
        covered *= size
        if runs and same_size(covered, runs[-1][0]):
            runs.pop()
            covered = 1
    return None if runs else tuple(reversed(result))
