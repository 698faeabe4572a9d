"""Processes that do the engines' work, so that none is slowed by another's threads or memory."""

import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Worker:
    pool: ProcessPoolExecutor
    pid: int

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Leaves the process stopped, since an engine's idle threads may spin."""
        self.send_signal(signal.SIGCONT)
        result = self.pool.submit(function, *arguments).result()
        self.send_signal(signal.SIGSTOP)
        return result

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):  # The pool reports a crash.
            os.kill(self.pid, number)


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _begin(log_path: str) -> None:
    end_with_parent()  # A stopped process would never notice that its parent was killed.
    log = os.open(log_path, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())


@contextmanager
def new_worker() -> Iterator[Worker]:
    """The engines print a great deal, from C++ too, so that is shown only after a failure."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.NamedTemporaryFile("r") as log, ProcessPoolExecutor(1, spawn, _begin, (log.name,)) as pool:
        worker = Worker(pool, pool.submit(os.getpid).result())
        try:
            yield worker
        except BaseException:
            worker.send_signal(signal.SIGKILL)
            print(log.read(), end="", file=sys.stderr)
            raise
        worker.send_signal(signal.SIGCONT)


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with new_worker() as worker:
        return worker.call(function, *arguments)
