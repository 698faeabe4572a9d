"""Poolings that torch can only trace at fixed sizes: a window that follows a size, and any `max_pool1d`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

# The arguments after the stride, with the values at which they do nothing.
_MAX_OPTIONS = {"padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False}
_MEAN_OPTIONS = {"padding": 0, "ceil_mode": False, "count_include_pad": None, "divisor_override": None}


def _pooling(axes: int, reduce: Callable[..., Tensor], neutral: dict[str, Any]) -> Callable[..., Any]:
    def pool(input: Tensor, kernel_size: Any, stride: Any = None, *args: Any, **kwargs: Any) -> Any:
        window = _per_axis(kernel_size, axes)
        steps = window if stride is None else _per_axis(stride, axes) or window
        options = neutral | dict(zip(neutral, args, strict=False)) | kwargs
        if not any(isinstance(width, SymInt) for width in window):
            return _max_pool1d(input, window, steps, **options) if (axes, reduce) == (1, torch.amax) else NotImplemented
        sizes = input.shape[-axes:]
        is_whole = [statically_known_true(width == size) for width, size in zip(window, sizes, strict=True)]
        is_tiled = all(
            whole or statically_known_true(a == b) for whole, a, b in zip(is_whole, window, steps, strict=True)
        )
        # Without padding, the first does nothing. Nor does the second if one window holds all.
        idle = ["count_include_pad", *(["ceil_mode"] if all(is_whole) else [])]
        if not is_tiled or any({*_per_axis(options[name], 1)} != {neutral[name]} for name in neutral.keys() - idle):
            return NotImplemented
        for axis, width, whole in zip(range(input.ndim - axes, input.ndim), window, is_whole, strict=True):
            count = 1 if whole else input.shape[axis] // width
            input = reduce(input.narrow(axis, 0, count * width).unflatten(axis, (count, width)), axis + 1)
        return input

    return pool


def _per_axis(value: Any, axes: int) -> list[Any]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items * axes if len(items) == 1 else items


def _max_pool1d(input: Tensor, window: list[int], steps: list[int], padding: Any, dilation: Any, **options: Any) -> Any:
    padding, dilation = [0, *_per_axis(padding, 1)], [1, *_per_axis(dilation, 1)]
    result = functional.max_pool2d(input.unsqueeze(-2), [1, *window], [1, *steps], padding, dilation, **options)
    return result.squeeze(-2) if isinstance(result, Tensor) else tuple(part.squeeze(-2) for part in result)


_KINDS: dict[str, Any] = {"max": (torch.amax, _MAX_OPTIONS), "avg": (torch.mean, _MEAN_OPTIONS)}
SUBSTITUTES: dict[object, Callable[..., Any]] = {
    getattr(module, f"{kind}_pool{axes}d"): _pooling(axes, *_KINDS[kind])
    for kind in _KINDS
    for axes in (1, 2, 3)
    for module in (functional, torch)
    if hasattr(module, f"{kind}_pool{axes}d")
}
