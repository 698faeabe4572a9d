"""Keeps sizes and items symbolic through `len`, `int`, `float`, `range` and `math`, which want plain numbers.

A module gets stand-ins for those only once one of its lines is seen to freeze a number, and only while it is traced.
"""

import builtins
import contextlib
import functools
import itertools
import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.utils import _pytree as pytree

from rushlight.exir.capture.substitutes.arrays import Array
from rushlight.exir.capture.torch_export import is_the_models

_SYMBOLIC = (SymInt, SymFloat, SymBool)
_ON_TENSORS = ("cos", "exp", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "sin", "tan", "tanh")


def _number(value: Any) -> Any:
    """A tensor's one element. What Python would refuse is left for it to refuse."""
    value = value.tensor if type(value) is Array else value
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
            if kind is int and (power := _whole_log2(number, math.floor)) is not None:
                return power
            return convert(number) if isinstance(number, _SYMBOLIC) else kind(number)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, (kind, symbolic)) if cls is stand_in else super().__instancecheck__(value)

        def __eq__(cls, other: object) -> bool:
            return other is cls or (cls is stand_in and other is kind)

        def __hash__(cls) -> int:
            return hash(kind)

    def as_dtype(_: type, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map(lambda value: kind if value is stand_in else value, (args, kwargs or {}))
        return function(*args, **kwargs)

    # Torch and NumPy take the type for a dtype.
    stand_in = Converting(
        kind.__name__, (kind,), {"__torch_function__": classmethod(as_dtype), "dtype": np.dtype(kind)}
    )
    return stand_in


class _Typing(type):
    def __call__(cls, *args: Any) -> Any:
        kind: Any = type(*args)
        return _BUILTINS["int"] if kind in (int, SymInt) else _BUILTINS["float"] if kind in (float, SymFloat) else kind

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)


def _whole_log2(logarithm: Any, rounding: Callable[[float], int]) -> int | None:
    """If it is that of a size, then with a path for each power of two. It is mostly used as an exponent."""
    size = getattr(logarithm, "log2_of", None)
    if size is None:
        return None
    return next(
        power for power in itertools.count() if (size <= 2**power if rounding is math.ceil else size < 2 << power)
    )


def _compare(a: Any, b: Any, name: str, original: Callable[[Any, Any], Any]) -> Any:
    """Sympy takes a number for equal to itself, but `x != x` is how many test for NaN."""
    if a is not b or not free_unbacked_symbols(a):
        return original(a, b)
    value = torch.scalar_tensor(a, dtype=torch.float64)
    return getattr(value, name)(value).item()


def _deciding(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The model's own comparisons give plain bools, and so are branches."""

    def decide(a: Any, b: Any) -> Any:
        result = compare(a, b)
        is_own = isinstance(result, SymBool) and is_the_models(sys._getframe(1).f_code.co_filename)
        return bool(result) if is_own else result

    return decide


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
            return plain(number) if (power := _whole_log2(number, plain)) is None else power
        result = getattr(torch.scalar_tensor(number, dtype=torch.float64), name)().item()
        if name == "log2" and isinstance(number, SymInt) and not free_unbacked_symbols(number):
            result.log2_of = number
        return result / function(*base) if base else result

    return function


_BUILTINS: dict[str, Any] = {
    "len": _len,
    "range": _range,
    "int": _stand_in(int, SymInt, torch.sym_int),
    "float": _stand_in(float, SymFloat, torch.sym_float),
    "type": _Typing("type", (type,), {}),
}
_MATH = {name: _math_function(name) for name in ("ceil", "floor", "sqrt", *_ON_TENSORS)}
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_TYPES = {"int", "float", "type"}
# NumPy looks for a method of the function's name.
_METHODS: dict[type, dict[str, Any]] = {
    SymInt: _MATH | {"__divmod__": lambda a, b: (a // b, a % b), "__rdivmod__": lambda b, a: (a // b, a % b)},
    SymFloat: _MATH
    | {
        name: functools.partialmethod(_compare, name=name, original=getattr(SymFloat, name))
        for name in ("__eq__", "__ne__")
    },
}


class Conversions:
    """It learns from one trace for the next."""

    def __init__(self) -> None:
        self._patches: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self._hashes = False
        self.wants_bools = False

    def learn(self, frame: types.FrameType) -> bool:
        """Whether the frame's code has any conversion that is new."""
        count, scope = len(self._patches), frame.f_globals
        names = set(frame.f_code.co_names)
        # `type(x) is int` holds only if both are stand-ins, or neither.
        for name in names | _TYPES if names & (_TYPES - {"type"}) else names - _TYPES:
            if (stand_in := _stand_in_for(name, scope)) is not None:
                self._patches.setdefault((id(scope), name), (scope, name, stand_in))
        return len(self._patches) > count

    def learn_from(self, error: BaseException, frames: Iterable[types.FrameType]) -> bool:
        """Whether the next trace may get past it, as past `isinstance(size, int)`, `{size: x}` or `flag=size > 1`."""
        if isinstance(error, TypeError) and "SymBool" in str(error) and not self.wants_bools:
            self.wants_bools = True
            return True
        if "unhashable type: non-nested SymInt" in str(error) and not self._hashes:
            self._hashes = True
            return True
        return isinstance(error, TypeError | AssertionError | ValueError) and sum(map(self.learn, frames)) > 0

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for scope, name, stand_in in self._patches.values():
                stack.enter_context(_with_global(scope, name, stand_in))
            for kind, methods in _METHODS.items():
                stack.enter_context(mock.patch.multiple(kind, create=True, **methods))
            if self._hashes:
                stack.enter_context(mock.patch.object(SymInt, "__hash__", lambda size: hash(int(size))))
            for kind in (SymInt, SymFloat) if self.wants_bools else ():
                deciding: Any = {name: _deciding(getattr(kind, name)) for name in _COMPARISONS}
                stack.enter_context(mock.patch.multiple(kind, **deciding))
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
