"""Runs a function in a fork of this process, which has paid for the imports and survives a crash."""

import ctypes
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from typing import TypeVar

from ..worker import PR_SET_PDEATHSIG

T = TypeVar("T")


class Failure(Exception):
    """The function raised, crashed or took too long."""


def in_fork(function: Callable[[], T], seconds: float) -> T:
    """`seconds` are of processor time, and leave out those of the function's own forks."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(_outcome(function))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        outcome = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        raise Failure(f"took over {seconds:g} seconds")
    if status or not outcome:
        raise Failure(f"crashed with {signal.Signals(-status).name if status < 0 else f'status {status}'}")
    value: T | Failure = pickle.loads(outcome)
    if isinstance(value, Failure):
        raise value
    return value


def _outcome(function: Callable[[], object]) -> bytes:
    try:
        return pickle.dumps(function())
    except Failure as failure:
        return pickle.dumps(failure)
    except Exception as error:
        return pickle.dumps(Failure(describe(error)))


def describe(error: BaseException) -> str:
    """Its message, and then where it and its causes came from."""
    return (
        f"{type(error).__name__}: {str(error).strip()[:1500]}\n\n{''.join(traceback.format_exception(error))[-6000:]}"
    )
