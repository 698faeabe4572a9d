"""Between text and token ids, with the file's tokenizer."""

import contextlib
import os
from collections.abc import Iterator

from tokenizers import Tokenizer

from rushlight.errors import Error, LoadError, RunError

# What the bytes of an unfinished character decode to.
_UNFINISHED = "\ufffd"


@contextlib.contextmanager
def _failing_as(error_class: type[Error]) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # The library raises plain Exception, and its panics are not even that.
        raise error_class(f"the file's tokenizer is damaged: {error}") from None


class Vocabulary:
    def __init__(self, tokenizer_json: str) -> None:
        with _failing_as(LoadError):
            self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise RunError(f"the prompt is not valid text: {error.reason}") from None
        with _failing_as(RunError):
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: list[int]) -> str:
        with _failing_as(RunError):
            return str(self._tokenizer.decode(ids, skip_special_tokens=True))


class TextStream:
    """Decodes token by token. The library's own stream fails on bytes that are no character, and has no way to end."""

    def __init__(self, vocabulary: Vocabulary, earlier: list[int]) -> None:
        # Whether a token starts with a space can depend on those before it.
        self._vocabulary, self._earlier = vocabulary, earlier
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        """Gives nothing while a character is unfinished."""
        self._pending.append(token)
        piece = self._pending_text()
        if not piece or piece.endswith(_UNFINISHED):
            return ""
        self._earlier, self._pending = self._pending, []
        return piece

    def finish(self) -> str:
        """What was held back, up to the last whole character."""
        piece = self._pending_text().rstrip(_UNFINISHED) if self._pending else ""
        self._pending = []
        return piece

    def _pending_text(self) -> str:
        before, after = map(self._vocabulary.decode, (self._earlier, self._earlier + self._pending))
        return after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071 (these are no paths)
