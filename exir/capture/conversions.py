"""Keeps sizes and items symbolic through `len`, `int`, `float`, `range` and `math`, which want plain numbers.

A module gets stand-ins for those only once one of its lines is seen to freeze a number, and only while it is traced.
"""

import builtins
import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

_SYMBOLIC = (SymInt, SymFloat, SymBool)
_ON_TENSORS = ("cos", "exp", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "sin", "tan", "tanh")


def _number(value: Any) -> Any:
    """A tensor's one element. What Python would refuse is left for it to refuse."""
    is_single = isinstance(value, Tensor) and not value.is_complex() and value.numel() == 1
    return value.item() if is_single else value


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else builtins.len(value)


def _range(*args: Any) -> Any:
    """Only the number of steps is fixed, so one trace serves all sizes that take as many."""
    if not any(isinstance(number, SymInt) for number in args) or len(args) == 1:
        return builtins.range(*args)
    start, stop, step = [*map(_number, args), 1][:3]
    if step < 1:
        return builtins.range(*args)
    count = 1 if statically_known_true(stop - start == step) else torch.sym_max((stop - start + step - 1) // step, 0)
    return [start + index * step for index in builtins.range(count)]


def _stand_in(kind: type, symbolic: type, convert: Callable[[Any], Any]) -> type:
    class Converting(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not stand_in:
                return super().__call__(*args, **kwargs)
            if len(args) != 1 or kwargs:
                return kind(*args, **kwargs)
            number = _number(args[0])
            if isinstance(number, SymBool):
                number = torch.sym_ite(number, 1, 0)
            return convert(number) if isinstance(number, _SYMBOLIC) else kind(number)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, (kind, symbolic)) if cls is stand_in else super().__instancecheck__(value)

        def __eq__(cls, other: object) -> bool:
            return other is cls or (cls is stand_in and other is kind)

        def __hash__(cls) -> int:
            return hash(kind)

    stand_in = Converting(kind.__name__, (kind,), {})
    return stand_in


def _math_function(name: str) -> Callable[..., Any]:
    plain = getattr(math, name)

    @functools.wraps(plain)
    def function(value: Any, *base: Any) -> Any:
        number = _number(value)
        if type(number) not in (SymInt, SymFloat):
            return plain(number, *base)
        if name == "sqrt":
            return torch.sym_sqrt(number)
        if name in ("ceil", "floor"):
            return plain(number)
        result = getattr(torch.scalar_tensor(number, dtype=torch.float64), name)().item()
        return result / function(*base) if base else result

    return function


_BUILTINS = {
    "len": _len,
    "range": _range,
    "int": _stand_in(int, SymInt, torch.sym_int),
    "float": _stand_in(float, SymFloat, torch.sym_float),
}
_MATH = {name: _math_function(name) for name in ("ceil", "floor", "sqrt", *_ON_TENSORS)}


class Conversions:
    """It learns from one trace for the next."""

    def __init__(self) -> None:
        self._patches: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self._hashes = False

    def learn(self, frame: types.FrameType) -> bool:
        """Whether the frame's code has any conversion that is new."""
        count, scope = len(self._patches), frame.f_globals
        for name in frame.f_code.co_names:
            if (stand_in := _stand_in_for(name, scope)) is not None:
                self._patches.setdefault((id(scope), name), (scope, name, stand_in))
        return len(self._patches) > count

    def learn_from(self, error: BaseException, frames: Iterable[types.FrameType]) -> bool:
        """Whether the next trace may get past it: past `isinstance(size, int)`, or a size as the key of a dict."""
        if "unhashable type: non-nested SymInt" in str(error) and not self._hashes:
            self._hashes = True
            return True
        return isinstance(error, TypeError | AssertionError | ValueError) and sum(map(self.learn, frames)) > 0

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for scope, name, stand_in in self._patches.values():
                stack.enter_context(_with_global(scope, name, stand_in))
            stack.enter_context(mock.patch.object(SymInt, "__divmod__", lambda a, b: (a // b, a % b), create=True))
            stack.enter_context(mock.patch.object(SymInt, "__rdivmod__", lambda b, a: (a // b, a % b), create=True))
            if self._hashes:
                stack.enter_context(mock.patch.object(SymInt, "__hash__", lambda size: hash(int(size))))
            yield


def _stand_in_for(name: str, scope: dict[str, Any]) -> Any:
    if name not in scope:
        return _BUILTINS.get(name)
    if scope[name] is math:
        return types.SimpleNamespace(**(vars(math) | _MATH))
    return next((function for own, function in _MATH.items() if scope[name] is getattr(math, own)), None)


@contextlib.contextmanager
def _with_global(scope: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    original = scope.get(name)
    scope[name] = value
    try:
        yield
    finally:
        if original is None:
            del scope[name]
        else:
            scope[name] = original
