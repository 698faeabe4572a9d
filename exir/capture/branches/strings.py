"""Gives a model the digits of a size or an item that it puts into a string, which takes a path for each value.

Most strings are messages, which show a symbol instead and so leave the number free.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

from torch import SymBool, SymFloat, SymInt, Tensor
from torch._subclasses import FakeTensor

from rushlight.exir.capture.branches.messages import makes_message
from rushlight.exir.capture.refusals import UntraceableError
from rushlight.exir.capture.substitutes.arrays import Array
from rushlight.exir.capture.torch_export import is_standard, is_the_models

# In a message, for the values that only a run has.
UNKNOWN = "..."

_PLAIN: dict[type, Callable[[Any], Any]] = {SymInt: int, SymFloat: float, SymBool: bool}


@contextlib.contextmanager
def formatting_numbers(frames: Callable[[], Iterator[FrameType]]) -> Iterator[None]:
    """`frames` gives the stack from the innermost, up to the call of the model."""

    def needs_digits(caller: FrameType) -> bool:
        while caller.f_back and _formats_for_others(caller):
            caller = caller.f_back
        return _is_users(caller) and not makes_message(filter(_is_users, frames()))

    def methods_for(kind: type) -> dict[str, Any]:
        symbolic: Any = kind.__repr__ if kind in _PLAIN else lambda _: UNKNOWN

        def as_text(value: Any) -> Any:
            return repr(_plain(value)) if needs_digits(sys._getframe(1)) else symbolic(value)

        def formatted(value: Any, spec: str) -> Any:
            if not needs_digits(sys._getframe(1)):
                return UNKNOWN if spec else symbolic(value)
            return format(_plain(value.item() if isinstance(value, Tensor) and not value.ndim else value), spec)

        return {"__repr__": as_text, "__format__": formatted}

    with contextlib.ExitStack() as stack:
        for kind in (*_PLAIN, FakeTensor, Array):
            stack.enter_context(mock.patch.multiple(kind, **methods_for(kind)))
        yield


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor | Array):
        raise UntraceableError(
            "the text of a tensor is used for more than a message, and tracing has no values to put in it"
        )
    return _PLAIN[type(value)](value) if type(value) in _PLAIN else value


def _is_users(frame: FrameType) -> bool:
    """Code that was typed at a prompt has no file."""
    return is_the_models(frame.f_code.co_filename) or frame.f_globals.get("__name__") == "__main__"


def _formats_for_others(frame: FrameType) -> bool:
    """As `string.Template` does, or the `__repr__` that a dataclass was given."""
    code = frame.f_code
    return is_standard(code.co_filename) or (code.co_name == "__repr__" and code.co_filename.startswith("<"))
