"""Shows how far long work has come."""

import contextlib
import functools
import operator
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.live import Live
from rich.progress import Progress

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_FRAMES = 0.1


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """The items. If stderr is a terminal, a bar appears there after a while, and goes at the end. Calls may nest."""
    if not _is_terminal():
        yield from items
        return
    # It is drawn between items, so that no thread runs beside the model.
    bar = Progress(console=_console(), auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total or operator.length_hint(items) or None)
    next_frame = time.monotonic() + _QUIET_SECONDS
    with contextlib.ExitStack() as shown:
        for item in items:
            if time.monotonic() >= next_frame:
                if not bar.live.is_started:
                    shown.enter_context(bar)
                bar.refresh()
                next_frame = time.monotonic() + _SECONDS_BETWEEN_FRAMES
            yield item
            bar.advance(task)


@contextlib.contextmanager
def stage(description: str) -> Iterator[None]:
    """If stderr is a terminal, a line appears there after a while, and goes at the end."""
    if not _is_terminal():
        yield
        return
    line = Live(f"{description}...", console=_console(), auto_refresh=False, transient=True, redirect_stdout=False)
    timer = threading.Timer(_QUIET_SECONDS, line.start, [True])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        line.stop()


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@functools.cache
def _console() -> Console:
    """Bars that share it are stacked."""
    return Console(stderr=True)
