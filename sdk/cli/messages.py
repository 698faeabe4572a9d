"""Errors, notes and progress, which go to stderr so that stdout holds only the report."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rushlight.sdk.report.document import printable

_REDRAW_SECONDS = 0.2


def say(message: str) -> None:
    """On one line, whatever the message holds."""
    lines = (line.strip() for line in message.split("\n"))
    print("rushlight:", printable(" ".join(filter(None, lines))), file=sys.stderr)


@contextlib.contextmanager
def progress(activity: str, *, measured: bool = True) -> Iterator[Callable[[float], None]]:
    """A bar in a terminal, and a function that takes the share done.

    While something is measured the bar is drawn only by that function, since a thread of its own would disturb it.
    """
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = (activity, BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=not measured) as bar:
        task, drawn = bar.add_task(activity, total=1 if measured else None), time.monotonic()

        def update(share: float) -> None:
            nonlocal drawn
            if time.monotonic() > drawn + _REDRAW_SECONDS:
                bar.update(task, completed=share, refresh=True)
                drawn = time.monotonic()

        yield update
