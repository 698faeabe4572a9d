"""The places where a model takes a number out of a tensor. They have the same names when it is traced and run."""

import contextlib
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode

from rushlight.exir.capture.substitutes.encoder import without_fast_path
from rushlight.exir.capture.substitutes.torchscript import interpreting
from rushlight.exir.ir.paths import Forced, Read

_TORCH = PurePath(torch.__file__).parent
_PASSING_THROUGH = (
    str(PurePath(__file__).parents[1]),
    *(str(_TORCH / name) for name in ("__init__.py", "_tensor.py", "overrides.py", "fx/experimental")),
)
_TRACERS = str(_TORCH / "_")

_CONVERSIONS: dict[object, Callable[[Any], Any]] = {
    Tensor.item: lambda number: number,
    Tensor.__int__: int,
    Tensor.__float__: float,
    **dict.fromkeys([Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero], bool),
}
_COMPARISONS: dict[object, Callable[..., Any]] = {
    **dict.fromkeys([torch.equal, Tensor.equal], lambda input, other: input.shape == other.shape and input == other),
    **dict.fromkeys([torch.allclose, Tensor.allclose], torch.isclose),
}
_COMPARISONS[Tensor.__contains__] = lambda input, element: (input == element).any()


def asking_frame() -> FrameType | None:
    """That of the code which wants a value, be it the model's or a library's. None if a tracer wants it."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_name == "__torch_function__" or frame.f_code.co_filename.startswith(_PASSING_THROUGH)
    ):
        frame = frame.f_back
    return None if frame.f_code.co_filename.startswith(_TRACERS) else frame


class Reads(TorchFunctionMode):
    """Lets `read` give each number, for a tensor of one element."""

    def __init__(self, read: Callable[[Tensor, Read], Any]) -> None:
        super().__init__()
        self._read = read
        self._counts: Counter[str] = Counter()

    def restart(self) -> None:
        self._counts.clear()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if function in _COMPARISONS:
            matches = _COMPARISONS[function](*args, **kwargs)
            return isinstance(matches, Tensor) and bool(self._number(matches.all()))
        if function in _CONVERSIONS and args and _is_one_number(args[0]):
            return _CONVERSIONS[function](self._number(args[0]))
        if function is Tensor.__index__ and _is_one_number(args[0]) and not args[0].is_floating_point():
            return int(self._number(args[0]))
        return function(*args, **kwargs)

    def _number(self, tensor: Tensor) -> Any:
        if (frame := asking_frame()) is None:
            return tensor.item()
        line = f"{frame.f_globals.get('__name__')}:{frame.f_lineno}"
        self._counts[line] += 1
        return self._read(tensor, f"{line}#{self._counts[line]}")


def _is_one_number(tensor: Tensor) -> bool:
    return not tensor.is_complex() and statically_known_true(tensor.numel() == 1)


class NotReached(Exception):
    """The model went another way, and never came to a read that was to be forced."""


@contextlib.contextmanager
def forcing(forced: Forced, reached: list[Read]) -> Iterator[None]:
    """Steers an eager run along a path that its inputs would not take, and adds its reads to `reached`."""
    if not forced:
        yield
        return

    def read(tensor: Tensor, name: Read) -> Any:
        reached.append(name)
        return forced[name] if name in forced else tensor.item()

    # Any mode keeps torch's attention off its fast path. What the model warns of on this path has not happened.
    with without_fast_path(), interpreting(), warnings.catch_warnings(action="ignore"), Reads(read):
        yield
    if not forced.keys() <= set(reached):
        raise NotReached
