"""Integers from data that Python needs as plain numbers. Each value that one can have is a path."""

import operator
from types import FrameType
from typing import Any

from torch import Tensor, fx, nn

from rushlight.exir.ir.nodes import aten
from rushlight.exir.ir.paths import MOST_PATHS

_SEQUENCES = (nn.ModuleList, nn.ParameterList, nn.Sequential)


def plain_integer(number: Any, frame: FrameType | None) -> int | None:
    """By asking of each value in turn. None if there are too many. `frame` is that of the code which needs it."""
    owner = frame.f_locals.get("self") if frame and frame.f_globals["__name__"] == nn.ModuleList.__module__ else None
    if isinstance(owner, _SEQUENCES):
        if (number < -len(owner)) | (number >= len(owner)):
            return len(owner)  # The container raises.
        number %= len(owner)
    if isinstance(number, int):
        return number
    bounds = number.node.shape_env.bound_sympy(number.node.expr)
    if bounds.upper - bounds.lower >= MOST_PATHS:
        return None
    return next((value for value in range(bounds.lower, bounds.upper) if number == value), int(bounds.upper))


def choices_of(node: Any) -> int | None:
    """If the traced tensor holds the place of an extreme, then of how many elements."""
    while getattr(node.target, "is_view", False):
        node = node.args[0]
    if node.target is operator.getitem and node.args[1] == 1:
        node = node.args[0]
        is_place = node.target in (aten.max.dim, aten.min.dim)
    else:
        is_place = node.target in (aten.argmax.default, aten.argmin.default)
    if not is_place or any(map(_may_write, node.graph.nodes)):
        return None
    source, axis = node.args[0].meta["val"], node.args[1] if len(node.args) > 1 else None
    count = source.numel() if axis is None or not source.ndim else source.shape[axis]
    return count if isinstance(count, int) else None


def _may_write(node: fx.Node) -> bool:
    """To a tensor of integers."""
    schema, value = getattr(node.target, "_schema", None), node.meta.get("val")
    return bool(schema and schema.is_mutable and not (isinstance(value, Tensor) and value.is_floating_point()))
