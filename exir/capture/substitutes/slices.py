"""Slices whose ends are tensors, or numbers that depend on data. Torch's indexing would want their values."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols


def read(x: Tensor, index: Any) -> Any:
    view, rest = _sliced(x, index)
    return NotImplemented if view is x else view[rest]


def write(x: Tensor, index: Any, value: Any) -> Any:
    view, rest = _sliced(x, index)
    if view is x:
        return NotImplemented
    view[rest] = value
    return None


def narrow(input: Tensor, dim: int, start: Any, length: Any) -> Any:
    if not isinstance(start, Tensor) and not isinstance(length, Tensor):
        return NotImplemented
    return input.narrow(dim, _number(start), _number(length))


def _sliced(x: Tensor, index: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """The view that those slices and positions give, and what is left of the index."""
    items = list(index) if isinstance(index, tuple) else [index]
    for place, item in reversed(list(enumerate(items))):
        if isinstance(item, slice) and any(map(_depends_on_data, (item.start, item.stop))):
            ends = _number(item.start), _number(item.stop)
            x = torch.ops.aten.slice.Tensor(x, axis_at(items, place), *ends, 1 if item.step is None else item.step)
            items[place] = slice(None)
        elif not getattr(item, "ndim", 0) and _depends_on_data(item):
            axis, position = axis_at(items, place), _number(item)
            torch._check(position >= -x.shape[axis])
            torch._check(position < x.shape[axis])
            # Torch can't trace a write through `select` at a position whose sign it does not know.
            x, items[place] = x.narrow(axis, position % x.shape[axis], 1), 0
    return x, tuple(items)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _depends_on_data(end: Any) -> bool:
    if isinstance(end, Tensor):
        return end.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
    return isinstance(end, torch.SymInt) and has_free_unbacked_symbols(end)


def axis_at(items: list[Any], place: int) -> int:
    """The axis that one item of an index is for."""
    if any(item is Ellipsis for item in items[:place]):
        return -sum(map(_axes_taken, items[place:]))
    return sum(map(_axes_taken, items[:place]))


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is torch.bool:
        return item.ndim
    return 0 if item is None or isinstance(item, bool) else 1
