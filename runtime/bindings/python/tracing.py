"""Records runs as an ETDump."""

from typing import Literal

from rushlight.errors import RunError

from . import _native

_DETAILS = ("times", "shapes", "tensors")


class Trace:
    """Collects the runs that it is given to, as in `module.run(method, inputs, trace=trace)`, one at a time.

    `detail` is "times"; "shapes", which adds the sizes that vary; or "tensors", which adds every value computed.
    A run fails if the tensors would take more than `buffer_limit` bytes. A run that fails is left out.
    """

    def __init__(self, detail: Literal["times", "shapes", "tensors"] = "times", *, buffer_limit: int = 2**32) -> None:
        if detail not in _DETAILS:
            raise RunError(f"expected one of {', '.join(_DETAILS)} as the detail, got {detail!r}")
        if not isinstance(buffer_limit, int) or not 0 <= buffer_limit < 2**63:
            raise RunError(f"expected a number of bytes as the buffer limit, got {buffer_limit!r}")
        self._writer = _native.ETDumpWriter(_DETAILS.index(detail), buffer_limit)
        self._tracer = self._writer.tracer()

    @property
    def etdump(self) -> bytes:
        """For `rushlight.sdk.inspector.Inspector`, or ExecuTorch's."""
        return self._writer.etdump()

    @property
    def debug_buffer(self) -> bytes:
        """The elements of the tensors that the ETDump lists."""
        return self._writer.debug_buffer()
