"""Tells whether the model takes another path at some size, and on which values that would show."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rushlight.exir.capture.oracle import Oracle
from rushlight.exir.ir.nodes import aten

# How often each of torch's functions was called, by its name and the numbers that it was given.
Path = Counter[tuple[str, tuple[float, ...]]]

_SEE_NAN = ("nan_to_num", "isnan", "isinf", "isfinite", "nansum", "nanmean")


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.path: Path = Counter()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Torch compiles the bodies of control flow, and would compile the recorder with them.
        if not torch.compiler.is_dynamo_compiling():
            self._record(getattr(function, "__name__", "").strip("_"), [*args, *kwargs.values()])
        return function(*args, **kwargs)

    def _record(self, name: str, args: list[Any]) -> None:
        # Other integers are sizes and axes, as in `view(1, -1)` or `mask.sum() == mask.numel()`.
        kinds = (int, float) if _is_pointwise(name) and any(getattr(x, "ndim", 0) for x in args) else (float,)
        self.path[name, tuple(item for item in args if type(item) in kinds)] += 1


@functools.cache
def _is_pointwise(name: str) -> bool:
    packet = getattr(aten, name, None)
    overloads: list[str] = getattr(packet, "overloads", list)()
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)


def path_of(oracle: Oracle) -> Path | None:
    """None if the model can't be watched."""
    recorder = _Recorder()
    try:
        oracle.run_model(mode=recorder)
    except Exception:  # Whatever the model's own code raises.
        return None
    return recorder.path


def turning_points(a: Path | None, b: Path | None) -> set[float] | None:
    """The numbers in the calls that only one path makes, such as a padding id or a bound. None if they are one path."""
    if a is None or b is None:
        return set()
    calls = (a - b) + (b - a)
    numbers = {number for _, own in calls for number in own}
    numbers |= {math.nan, math.inf} if any(name in _SEE_NAN for name, _ in calls) else set()
    return numbers if calls else None
