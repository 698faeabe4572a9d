"""Functions that torch can only trace at fixed sizes, spelled with ones that it can trace at any."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor, _refs
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional
from torch.utils import _pytree as pytree

from rushlight.exir.capture.substitutes import pooling, scaling
from rushlight.exir.passes.decompositions.counting import evenly_spaced

_MOST_STEPS_STORED = 2**14


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, torch.Size) else value


def _if_dynamic(substitute: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(substitute)
    def call(*args: Any, **kwargs: Any) -> Any:
        values = pytree.tree_leaves([_listed(value) for value in (*args, *kwargs.values())])
        sizes = [size for value in values for size in (value.shape if isinstance(value, Tensor) else [value])]
        return (
            substitute(*args, **kwargs)
            if any(isinstance(size, SymInt | SymFloat) for size in sizes)
            else NotImplemented
        )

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


def _affine_grid(theta: Tensor, size: list[Any], align_corners: bool | None = None) -> Any:
    def coordinates(count: Any) -> Any:
        places = torch.arange(count, dtype=theta.dtype)
        return (2 * places - (count - 1)) / (torch.sym_max(count - 1, 1) if align_corners else count)

    grids = torch.meshgrid(*map(coordinates, size[2:]), indexing="ij")[::-1]
    points = torch.stack([*grids, torch.ones_like(grids[0])], -1)
    return (points.flatten(0, -2) @ theta.mT).unflatten(1, size[2:])


def _linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    """It rounds as eager's kernel does, since the result is often cut down to indices."""
    if all(type(item) in (int, float) for item in (start, end, steps)) and steps <= _MOST_STEPS_STORED:
        with disable_proxy_modes_tracing(), unset_fake_temporarily(), torch._C.DisableTorchFunction():
            values = torch.linspace(start, end, steps, dtype=dtype)
        return values.clone()
    dtype = dtype or torch.get_default_dtype()
    if dtype.is_complex or complex in (type(start), type(end)):
        return NotImplemented
    ends = [x.to(dtype) if isinstance(x, Tensor) else torch.scalar_tensor(x, dtype=dtype) for x in (start, end)]
    start, end = ends if dtype.is_floating_point else [x.double() for x in ends]
    return evenly_spaced(start, end, steps).to(dtype)


def _logspace(start: Any, end: Any, steps: Any, base: float = 10, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    return (base ** _linspace(start, end, steps, dtype=torch.float64)).to(dtype or torch.get_default_dtype())


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten()[indices.flatten()]
    input, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    others = torch.broadcast_shapes(input.shape[:-1], indices.shape[:-1])
    indices = indices.where(indices >= 0, indices + input.shape[-1])
    return input.expand(*others, -1).gather(-1, indices.expand(*others, -1)).movedim(-1, dim)


def _one_hot(input: Tensor, num_classes: Any = -1) -> Any:
    if isinstance(num_classes, int):
        return NotImplemented
    torch._assert_async(((input >= 0) & (input < num_classes)).all(), "a class is outside [0, num_classes)")
    return (input.unsqueeze(-1) == torch.arange(num_classes)).long()


def _squeeze(input: Tensor, dim: Any = None, *more: int) -> Any:
    """Torch takes a size that comes from data for not being 1, where it should ask."""
    axes = range(input.ndim) if dim is None else dim if isinstance(dim, list | tuple) else [dim, *more]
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
    **dict.fromkeys([torch.take_along_dim, Tensor.take_along_dim], _take_along_dim),
    **pooling.SUBSTITUTES,
    functional.affine_grid: _affine_grid,
    functional.one_hot: _one_hot,
    torch.logspace: _logspace,
}
SUBSTITUTES: dict[object, Callable[..., Any]] = {
    functional.interpolate: scaling.interpolate,
    torch.linspace: _linspace,
    **{function: _if_dynamic(substitute) for function, substitute in _ON_DYNAMIC_SIZES.items()},
}
