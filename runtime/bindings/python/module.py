"""Loads a program, and runs its methods."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex

from rushlight.errors import RunError

from . import _native
from .method import Method
from .origin import Data as Data
from .origin import Origin
from .origin import Source as Source
from .signature import Signature
from .tracing import Trace


class Module:
    """A loaded program and its state. Any thread may call it; they take turns.

    A pickle holds the files, the options of the load, the buffers and the stream of random numbers.
    """

    def __init__(self, instance: _native.Instance, origin: Origin | None = None, is_trained: bool = False) -> None:
        """Use `load`."""
        self._instance, self._origin, self._is_trained = instance, origin, is_trained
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
        return Module(self._instance.spawn(), self._origin, self._is_trained)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is None:
            raise TypeError("a module whose kernels are Python functions can't be pickled")
        return _resume, (self._origin, *self._instance.suspend(), self._is_trained)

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
        threads: The most that a run uses. By default, the cores that this process may use, up to `OMP_NUM_THREADS`.
        data: The `.ptd` file, or a list of them, of a program that was saved without its weights.
        memory_limit: The most bytes that the module may reserve, apart from the files themselves.
    """
    return _load(Origin(path_or_bytes, threads, data, memory_limit))


def check(path_or_bytes: Source, data: Data = None) -> None:
    """Raises the LoadError that `load` would, without the time and memory that preparing the weights can take."""
    origin = Origin(path_or_bytes, None, data, None, keeps_pages=False)
    _native.load(origin.files, origin.threads, origin.memory_limit, True)


def _load(origin: Origin) -> Module:
    return Module(_native.load(origin.files, origin.threads, origin.memory_limit, False), origin)


def _resume(origin: Origin, snapshot: bytes, stream: object, is_trained: bool) -> Module:
    module = _load(origin)
    module._instance.resume(memoryview(snapshot), stream, is_trained)
    module._is_trained = is_trained
    return module
