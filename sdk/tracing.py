"""Records runs as an ETDump."""

import threading
from collections.abc import Sequence
from typing import Any, Literal

from rushlight.errors import RunError
from rushlight.runtime import Module, _native

__all__ = ["Trace"]

_DETAILS = ("times", "shapes", "tensors")


class Trace:
    """The runs of one method, for `Inspector` or ExecuTorch's tools. A run that fails is left out.

    `detail` is "times"; "shapes", which adds the sizes that vary; or "tensors", which adds every value computed.
    A run fails if the tensors would take more than `buffer_limit` bytes.
    """

    def __init__(self, detail: Literal["times", "shapes", "tensors"] = "times", *, buffer_limit: int = 2**32) -> None:
        if detail not in _DETAILS:
            raise RunError(f"expected one of {', '.join(_DETAILS)} as the detail, got {detail!r}")
        if not isinstance(buffer_limit, int) or not 0 <= buffer_limit < 2**63:
            raise RunError(f"expected a number of bytes as the buffer limit, got {buffer_limit!r}")
        self._writer = _native.ETDumpWriter(_DETAILS.index(detail), buffer_limit)
        self._lock = threading.Lock()

    def run(self, module: Module, method: str, inputs: Sequence[Any], *, timeout: float | None = None) -> list[Any]:
        """As `module.run`."""
        with self._lock:
            return module._run(method, inputs, timeout, self._writer.tracer())

    @property
    def etdump(self) -> bytes:
        with self._lock:
            return self._writer.etdump()

    @property
    def debug_buffer(self) -> bytes:
        """The elements of the tensors that the ETDump lists."""
        with self._lock:
            return self._writer.debug_buffer()
