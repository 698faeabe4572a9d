"""Shows how far long work has come."""

import contextlib
import functools
import operator
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_FRAMES = 0.1


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """The items. If stderr is a terminal, a bar appears there after a while, and goes at the end. Calls may nest."""
    if sys.stderr is None or not sys.stderr.isatty():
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


@functools.cache
def _console() -> Console:
    """Bars that share it are stacked."""
    return Console(stderr=True)
