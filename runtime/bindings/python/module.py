"""Loads a program, and runs its methods."""

import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex

from rushlight.errors import LoadError, RunError

from . import _native, files
from .method import Method
from .signature import Signature
from .tracing import Trace

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
Data = Source | Sequence[Source] | None


class Module:
    """A loaded program and its state. Any thread may call it; they take turns."""

    def __init__(self, instance: _native.Instance) -> None:
        """Use `load`."""
        self._instance = instance
        self._methods = {facts["name"]: Method(**facts) for facts in instance.methods()}
        self._plain_arity = -1  # The first call finds out whether later ones can go straight to C++.

    @property
    def methods(self) -> list[str]:
        """The names that `run` takes."""
        return list(self._methods)

    @property
    def metadata(self) -> dict[str, str]:
        """The strings that were given to `export` as `metadata`."""
        return self._instance.metadata()

    def signature(self, method: str = "forward") -> Signature:
        """The names, dtypes and sizes of what `run` takes and gives."""
        if not isinstance(method, str) or method not in self._methods:
            raise self._no_such_method(method)
        return self._methods[method].signature(*self._instance.describe_values(method))

    def run(
        self,
        method: str = "forward",
        inputs: Sequence[Any] | Mapping[str, Any] = (),
        timeout: float | None = None,
        *,
        trace: Trace | None = None,
    ) -> list[Any]:
        """Runs a method on flat inputs, in order or by name, and returns flat outputs: new arrays and Python scalars.

        A run that takes over `timeout` seconds, waiting for other threads included, raises RunError.
        """
        try:
            found = self._methods[method]
        except (KeyError, TypeError):
            raise self._no_such_method(method) from None
        if found.is_direct and timeout is None and trace is None:
            outputs: list[Any] = found.execute(inputs)
            if outputs is not NotImplemented:
                return outputs
        if not isinstance(trace, Trace | None):
            raise RunError(f"expected a rushlight.runtime.Trace, got {type(trace).__name__}")
        if isinstance(inputs, Mapping) or found.is_named_tuple(inputs):
            return self.run(method, found.in_order(inputs), timeout, trace=trace)
        return found.run(inputs, timeout, None if trace is None else trace._tracer)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward` with the model's own arguments, and nests the outputs as the model does."""
        if len(args) == self._plain_arity and not kwargs:
            outputs = self._execute_forward(args)
            if outputs is not NotImplemented:
                return outputs[0]
        forward = self._methods.get("forward")
        if forward is None:
            raise self._no_such_method("forward")
        self._execute_forward: Callable[..., Any] = forward.execute
        self._plain_arity = forward.plain_arity
        return forward.nest(self.run("forward", forward.flatten(args, kwargs)))

    def reset(self) -> None:
        """Gives the model's buffers the values that they had when it was loaded. What a trainer has learned stays."""
        self._instance.reset()

    def seed(self, number: int) -> None:
        """Starts the model's random numbers as torch.manual_seed(number) does. Until then the system seeds them."""
        if not isinstance(number, SupportsIndex):
            raise RunError(f"expected a whole number as the seed, got {number!r}")
        self._instance.seed(operator.index(number) % 2**64)

    def snapshot(self) -> bytes:
        """A copy of the model's buffers, which `restore` takes in any module of the same file."""
        return self._instance.snapshot()

    def restore(self, snapshot: bytes) -> None:
        """Goes on from a snapshot. One that is damaged, or of other weights, raises RunError."""
        if not isinstance(snapshot, bytes):
            raise RunError(f"expected the bytes that snapshot() returns, got {type(snapshot).__name__}")
        self._instance.restore(memoryview(snapshot))

    def spawn(self) -> "Module":
        """Another module that shares this one's weights and can run at the same time. Its buffers start afresh.

        It has random numbers of its own. A trainer's module gives it a copy of the weights and buffers as they are.
        """
        return Module(self._instance.spawn())

    def __repr__(self) -> str:
        return f"<rushlight.Module with methods {self.methods}>"

    def _run_traced(
        self, method: str, inputs: Sequence[Any], on_instruction: Callable[[int, list[Any]], object]
    ) -> list[Any]:
        """As `run`, and reports each instruction's index with copies of the values that it wrote.

        A number that `on_instruction` returns takes the place of one that the instruction wrote.
        """
        return self._methods[method].run(inputs, None, on_instruction)

    def _no_such_method(self, name: object) -> RunError:
        shown = repr(name) if isinstance(name, str) else f"named by a {type(name).__name__}"
        return RunError(f"there is no method {shown}; the program has {', '.join(map(repr, self._methods)) or 'none'}")


def load(
    path_or_bytes: Source, *, threads: int | None = None, data: Data = None, memory_limit: int | None = None
) -> Module:
    """Loads and validates a `.pte` file, from its path or its bytes.

    Args:
        threads: The most that a run uses. By default, the cores that this process may use.
        data: The `.ptd` file, or a list of them, of a program that was saved without its weights.
        memory_limit: The most bytes that the module may reserve, apart from the files themselves.
    """
    return Module(_native.load(*_loading(path_or_bytes, threads, data, memory_limit), False))


def load_engine(
    path_or_bytes: Source, threads: int | None, data: Data, memory_limit: int | None, cache_tokens: int | None
) -> _native.Engine:
    """For `rushlight.text.load`."""
    tokens = 0 if cache_tokens is None else _count(cache_tokens, "cache_tokens", least=1)
    return _native.load_engine(*_loading(path_or_bytes, threads, data, memory_limit), tokens)


def check(path_or_bytes: Source, data: Data = None) -> None:
    """Raises the LoadError that `load` would, without the time and memory that preparing the weights can take."""
    _native.load(*_loading(path_or_bytes, None, data, None), True)


def _loading(
    path_or_bytes: Source, threads: int | None, data: Data, memory_limit: int | None
) -> tuple[bytes | memoryview, list[bytes | memoryview], int, int]:
    return (
        _source(path_or_bytes),
        _sources(data),
        0 if threads is None else min(_count(threads, "threads", least=1), 2**16),
        sys.maxsize if memory_limit is None else _count(memory_limit, "memory_limit", least=0),
    )


def _sources(data: Data) -> list[bytes | memoryview]:
    given: Any = data if isinstance(data, list | tuple) else [] if data is None else [data]
    return [_source(file) for file in given]


def _source(source: Source) -> bytes | memoryview:
    if isinstance(source, str | os.PathLike):
        return files.encoded(source, LoadError)
    try:
        view = memoryview(source)
    except TypeError:
        hint = "; pass its .buffer" if hasattr(source, "buffer") else ""
        raise LoadError(f"expected a path or bytes, got {type(source).__name__}{hint}") from None
    return view if view.c_contiguous else memoryview(view.tobytes())


def _count(value: object, name: str, least: int) -> int:
    if isinstance(value, float) and value.is_integer():  # As in memory_limit=2e9.
        value = int(value)
    if not isinstance(value, SupportsIndex) or operator.index(value) < least:
        raise LoadError(f"expected {name} to be a whole number of at least {least}, got {value!r}")
    return min(operator.index(value), sys.maxsize)
