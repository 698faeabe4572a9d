"""Puts a substitute in the place of a library's Python function while a model is traced."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any

Function = Callable[..., Any]

# By module and name. One that returns NotImplemented leaves the call to the library.
_SUBSTITUTES: dict[tuple[str, str], Function] = {}


def instead_of(module: str, name: str) -> Callable[[Function], Function]:
    """It applies once the model has imported that module, which export itself never does."""
    return lambda substitute: _SUBSTITUTES.setdefault((module, name), substitute)


@contextlib.contextmanager
def substituting_functions(substitutes: Mapping[tuple[str, str], Function] = _SUBSTITUTES) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for (module, name), substitute in substitutes.items():
            with contextlib.suppress(KeyError, AttributeError):
                stack.enter_context(_redirected(attrgetter(name)(sys.modules[module]), substitute))
        yield


def _forward(*args: Any, _substitute: Function, _original: Function, **kwargs: Any) -> Any:
    result = _substitute(*args, **kwargs)
    return _original(*args, **kwargs) if result is NotImplemented else result


@contextlib.contextmanager
def _redirected(function: Any, substitute: Function) -> Iterator[None]:
    """The function itself is changed, since a model may hold it under any name."""
    original = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__code__, function.__defaults__ = _forward.__code__, None
    function.__kwdefaults__ = {"_substitute": substitute, "_original": original}
    try:
        yield
    finally:
        function.__code__, function.__defaults__ = original.__code__, original.__defaults__
        function.__kwdefaults__ = original.__kwdefaults__
