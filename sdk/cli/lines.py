"""Reads a file of one text on each line, a part at a time."""

import codecs
import contextlib
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rushlight.errors import Error

STANDARD_INPUT = Path("-")
# UTF-32's mark starts as UTF-16's does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_LE: "utf-16",
    codecs.BOM_BE: "utf-16",
}
_BYTES_AT_ONCE = 2**16


class Lines:
    """Text i is line i + 1, so an empty line is an empty text. Only those at the end are left out.

    The file is read through once at first, so that a fault in it is found before the long work.
    """

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, head = name, file.read(4)
        encoding = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), "utf-8")
        # In a file with any LF, a lone CR is a part of its line, as it is for `wc -l`.
        newline = "\n" if _has_line_feed(file, encoding) else "\r"
        errors = "surrogateescape" if encoding == "utf-8" else "strict"  # So that `_check` can name the line.
        self._stream = io.TextIOWrapper(file, encoding, errors, newline)
        self.count = self.empty = self.with_returns = total = 0
        for total, line in enumerate(self._all(), 1):
            self._check(line, total)
            self.with_returns += "\r" in line
            if line.strip():
                self.count, self.empty = total, self.empty + total - 1 - self.count
        self.empty_at_end = total - self.count
        if not self.count:
            raise Error(f"{name} has no text: expected one on each line")

    def __iter__(self) -> Iterator[str]:
        for number, line in enumerate(self._all(), 1):
            yield line
            if number == self.count:
                return
        raise Error(f"{self.name} changed while it was read")

    def _all(self) -> Iterator[str]:
        self._stream.seek(0)
        try:
            # Files that were joined have a mark each.
            yield from (line.strip("\r\n").removeprefix("\ufeff") for line in self._stream)
        except UnicodeError:
            raise Error(f"{self.name} starts as {self._stream.encoding.upper()}, but is damaged or cut short") from None

    def _check(self, line: str, number: int) -> None:
        if "\0" in line:
            cause = "it is no text, or UTF-16 with no byte order mark"
            raise Error(f"line {number} of {self.name} has a null character, so {cause}: save it as UTF-8")
        try:
            line.encode()
        except UnicodeEncodeError as error:
            byte = ord(line[error.start]) & 0xFF
            raise Error(f"line {number} of {self.name} is not UTF-8, at a byte {byte:#x}: save it as UTF-8") from None


def _has_line_feed(file: IO[bytes], encoding: str) -> bool:
    """In UTF-16, its byte is also a half of other characters."""
    file.seek(0)
    blocks = iter(lambda: file.read(_BYTES_AT_ONCE), b"")
    return any("\n" in part for part in codecs.iterdecode(blocks, encoding, "replace"))


@contextlib.contextmanager
def open_lines(path: Path) -> Iterator[Lines]:
    name = "the standard input" if path == STANDARD_INPUT else str(path)
    with contextlib.ExitStack() as stack:
        try:
            is_input = path == STANDARD_INPUT
            file: IO[bytes] = (
                getattr(sys.stdin, "buffer", io.BytesIO()) if is_input else stack.enter_context(path.open("rb"))
            )
        except OSError as error:
            raise Error(f"cannot read {name}: {error.strerror}") from None
        if is_input or not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        yield Lines(name, file)
