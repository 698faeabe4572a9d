"""`interpolate` by a factor that is worked out from a dynamic size. Torch's operators take only plain factors."""

from typing import Any

import torch
from torch import SymFloat, SymInt, Tensor
from torch.nn import functional

from rushlight.exir.ir.nodes import aten

_library = torch.library.Library("rushlight_tracing", "FRAGMENT")
_library.define("resize(Tensor x, str operator, SymInt[] sizes, Scalar[] factors) -> Tensor")
resize = torch.ops.rushlight_tracing.resize.default


def as_aten(x: Any, operator: str, sizes: list[Any], factors: list[Any]) -> tuple[Any, tuple[Any, ...]]:
    """The operator that `resize` stands for, and its arguments. In a file, any number may vary."""
    corners = [] if "nearest" in operator else [False]
    return getattr(aten, operator).default, (x, sizes, *corners, *factors)


def _compute(*args: Any) -> Any:
    operator, arguments = as_aten(*args)
    return operator(*arguments)


def _fake(x: Tensor, operator: str, sizes: list[Any], factors: list[Any]) -> Tensor:
    return x.new_empty([*x.shape[:2], *sizes])


_library.impl("resize", _compute, "CPU")
torch.library.register_fake(resize, _fake, lib=_library)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    axes = input.ndim - 2
    factors = list(scale_factor) if isinstance(scale_factor, list | tuple) else [scale_factor] * axes
    if size is not None or len(factors) != axes or not any(isinstance(item, SymFloat | SymInt) for item in factors):
        return NotImplemented
    factors = list(map(torch.sym_float, factors))
    sizes = [torch.sym_int(length * factor) for length, factor in zip(input.shape[2:], factors, strict=True)]
    # These go by the sizes alone.
    if align_corners or recompute_scale_factor or mode == "area":
        return functional.interpolate(input, sizes, None, mode, align_corners, None, antialias)
    name = f"upsample_{mode.replace('-', '_')}{axes}d"
    name = f"_{name}_aa" if antialias else f"_{name}" if mode == "nearest-exact" else name
    # The gradient has no kernel.
    if not hasattr(aten, name) or not input.is_floating_point() or (input.requires_grad and torch.is_grad_enabled()):
        return NotImplemented
    return resize(input, name, sizes, factors)
