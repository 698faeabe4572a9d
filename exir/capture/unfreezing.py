"""Functions that torch can only trace at fixed sizes, spelled with ones that it can trace at any."""

from collections.abc import Callable
from typing import Any

import torch
from torch import SymInt, Tensor, _refs
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional

from rushlight.exir.capture import scaling


def _if_dynamic(substitute: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()]
        sizes = [size for value in values for size in (value.shape if isinstance(value, Tensor) else [value])]
        return substitute(*args, **kwargs) if any(isinstance(size, SymInt) for size in sizes) else NotImplemented

    return call


def _istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    options = n_fft, hop_length, win_length, window, center and length is None, normalized, onesided
    signal = _refs.istft(input, *options, None, return_complex)
    start = n_fft // 2 if center else 0
    return signal if length is None else functional.pad(signal[..., start:], (0, length - signal.shape[-1] + start))


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    def of_rows(value: Any, neutral: int) -> list[int]:
        return [neutral, *(value if isinstance(value, list | tuple) else [value])]

    window: Any = of_rows(kernel_size, 1), of_rows(stride or kernel_size, 1), of_rows(padding, 0), of_rows(dilation, 1)
    window += ceil_mode, return_indices
    result = functional.max_pool2d(input.unsqueeze(-2), *window)
    return tuple(part.squeeze(-2) for part in result) if return_indices else result.squeeze(-2)


def _squeeze(input: Tensor, dim: Any = None) -> Any:
    """Torch takes a size that comes from data for not being 1, where it should ask."""
    axes = range(input.ndim) if dim is None else dim if isinstance(dim, list | tuple) else [dim]
    ones = [axis for axis in axes if input.ndim and free_unbacked_symbols(size := input.shape[axis]) and size == 1]
    if not ones:
        return NotImplemented
    for axis in ones:
        input = input.select(axis, 0).unsqueeze(axis)
    return input.squeeze(list(axes))


def _unbind(input: Tensor, dim: int = 0) -> Any:
    """Each count is a path. Torch would lose track of a count of 1 that comes from data."""
    count: Any = input.shape[dim]
    return tuple(input.select(dim, index) for index in range(count)) if isinstance(count, SymInt) else NotImplemented


_ON_DYNAMIC_SIZES: dict[object, Callable[..., Any]] = {
    **dict.fromkeys([torch.squeeze, Tensor.squeeze], _squeeze),
    **dict.fromkeys([torch.unbind, Tensor.unbind], _unbind),
    **dict.fromkeys([torch.istft, Tensor.istft], _istft),
    **dict.fromkeys([torch.max_pool1d, functional.max_pool1d], _max_pool1d),
}
SUBSTITUTES: dict[object, Callable[..., Any]] = {
    functional.interpolate: scaling.interpolate,
    **{function: _if_dynamic(substitute) for function, substitute in _ON_DYNAMIC_SIZES.items()},
}
