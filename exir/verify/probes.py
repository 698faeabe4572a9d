"""Shows that no run reads a Python value, by running the model with a stand-in for it."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import numpy as np
from torch import nn

from rushlight.exir.capture.holders import Scripted, holders_of_value
from rushlight.exir.capture.reach import Reach, name_at

_DRAWS = {"random": (random, ("random", "uniform")), "numpy.random": (np.random, ("random", "rand", "uniform"))}


def _probe(on_use: Callable[[], None]) -> object:
    def use(*_: object) -> Any:
        on_use()
        return NotImplemented

    # Any other use of a plain object is a TypeError.
    methods = ("__getattribute__", "__bool__", "__eq__", "__hash__", "__repr__")
    return type("Probe", (), dict.fromkeys(methods, use))()


def is_unread(model: nn.Module, names: Collection[str], run: Callable[[], object], is_writer: bool) -> bool:
    """Whether `run` neither uses nor moves what `names` hold. A writer must also put new values there.

    This spoils the model, so call it within `with_private_state`.
    """
    uses: list[None] = []
    probe = _probe(lambda: uses.append(None))
    places = set()
    for holder, content, paths in Reach(model).entries():
        named = [label for label, path in paths.items() if name_at(path) in names]
        # The module `random` has the name of its stream.
        if labels := [label for label in named if content[label] is not random]:
            if isinstance(holder, Scripted):  # Its attributes have types.
                return False
            holder.write(content | dict.fromkeys(labels, probe))
            places |= {paths[label] for label in labels}
    if {*map(name_at, places), *_DRAWS}.issuperset(names):
        with contextlib.suppress(Exception):
            with _drawing(probe, names):
                run()
            if uses:
                return False
            after = {paths[key]: item for _, content, paths in Reach(model).entries() for key, item in content.items()}
            kept = {path for path, item in after.items() if item is probe}
            # A probe does not notice `is`, with which a run could read None or a bool.
            is_flag = any(type(after.get(path)) in (type(None), bool) for path in places)
            return not (kept or is_flag) if is_writer else kept <= places
    return False


@contextlib.contextmanager
def _drawing(probe: object, names: Collection[str]) -> Iterator[None]:
    """The streams among `names` give `probe`. It is an error to draw from them in a way that does not."""
    thread = threading.get_ident()

    def draw(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return probe if threading.get_ident() == thread else original(*args, **kwargs)

    def positions() -> list[Any]:
        return [holder.read() for module, _ in streams for holder in holders_of_value(module.random.__self__)]

    streams: list[Any] = [_DRAWS[name] for name in names if name in _DRAWS]
    before = positions()
    with contextlib.ExitStack() as stack:
        for module, functions in streams:
            patches: Any = {name: functools.partial(draw, getattr(module, name)) for name in functions}
            stack.enter_context(mock.patch.multiple(module, **patches))
        yield
    if positions() != before:
        raise RuntimeError("a random number was drawn")
