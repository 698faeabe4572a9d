"""An answer, as its reader sees it."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

from rushlight.runtime import _native
from rushlight.text.stopping import Transcript
from rushlight.text.tools import CallFilter


class Logprob(NamedTuple):
    """A token's log-probability, and in `likeliest` those of the likeliest ids in its place, best first.

    They are the model's own: before any temperature, penalty, bias or schema.
    """

    token_id: int
    logprob: float
    likeliest: dict[int, float]


class _Progress(NamedTuple):
    reused: int
    chosen: int
    guessed: int
    prefill_seconds: float
    decode_seconds: float


class Generation(Iterator[str]):
    """Yields text, in whole characters. One thread at a time may read it.

    `text`, `token_ids`, `prompt_ids`, `reused_tokens`, `logprobs` and `finish_reason` describe what has been read so
    far. `tool_calls` is filled at the end.
    """

    text: str = ""
    prompt_ids: list[int]
    token_ids: list[int]  # With those of the stop, if there was one.
    reused_tokens: int = 0  # Those of the prompt that were in the cache.
    logprobs: list[Logprob] | None  # One for each of `token_ids`, if they were asked for.
    tool_calls: list[dict[str, Any]]
    finish_reason: str | None = None  # "stop", "max_tokens", "context" or "closed".

    def __init__(
        self,
        stream: _native.Stream,
        prompt_ids: list[int],
        transcript: Transcript,
        stop_tokens: Collection[int],
        calls: CallFilter | None,
        has_logprobs: bool,
        timeout: float,
    ) -> None:
        """Use `LanguageModel.generate`."""
        self.prompt_ids, self.token_ids, self.tool_calls = prompt_ids, [], []
        self.logprobs = [] if has_logprobs else None
        self._stream, self._timeout, self._stop_tokens = stream, timeout, stop_tokens
        self._transcript, self._calls = transcript, calls
        self._unread: list[Any] = []

    def __next__(self) -> str:
        piece = ""
        while not piece and not self.finish_reason:
            piece = self._read()
        if not piece:
            raise StopIteration
        return piece

    def step(self) -> None:
        """Runs one step of the engine, for all answers, unless this one has something to `take` or has ended."""
        self._stream.step(self._timeout)

    def take(self) -> str:
        """The text of the tokens that are ready, which may be empty. It neither computes nor waits."""
        pieces = []
        while not self.finish_reason and (self._unread or self._stream.is_ready()):
            pieces.append(self._read())
        return "".join(pieces)

    def close(self) -> None:
        """Ends the answer, and frees its part of the cache. Any thread may call it.

        Leaving a `with` block does the same, as does dropping the last reference.
        """
        self.finish_reason = self.finish_reason or "closed"
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def message(self) -> dict[str, Any]:
        """`text` and any `tool_calls`, as a message to append to the conversation."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": self.text, **calls}

    @property
    def guessed_tokens(self) -> int:
        """How many tokens speculation has spared a run of the model."""
        return self._progress().guessed

    @property
    def prefill_speed(self) -> float | None:
        """Tokens of the prompt in a second."""
        progress = self._progress()
        is_known = progress.chosen and progress.prefill_seconds and self.prompt_ids
        return (len(self.prompt_ids) - progress.reused) / progress.prefill_seconds if is_known else None

    @property
    def decode_speed(self) -> float | None:
        """Tokens in a second, after the first."""
        progress = self._progress()
        return (progress.chosen - 1) / progress.decode_seconds if progress.decode_seconds else None

    def _progress(self) -> _Progress:
        return _Progress(*self._stream.progress())

    def _read(self) -> str:
        if not self._unread:
            self._stream.read(self._unread, self._timeout)
        item = self._unread.pop()
        piece = self._finish(item) if isinstance(item, str) else self._add(Logprob(*item))
        self.text += piece
        return piece

    def _add(self, choice: Logprob) -> str:
        self.token_ids.append(choice.token_id)
        if self.logprobs is not None:
            self.logprobs.append(choice)
        if len(self.token_ids) == 1:
            self.reused_tokens = self._progress().reused
        piece = "" if choice.token_id in self._stop_tokens else self._transcript.add(choice.token_id)
        return self._calls.add(piece) if self._calls else piece

    def _finish(self, reason: str) -> str:
        piece = self._transcript.finish()
        if self._calls:
            piece = self._calls.add(piece)
            rest, self.tool_calls = self._calls.finish()
            piece += rest
        self.finish_reason = "stop" if self._transcript.has_stopped else reason
        self.close()
        return piece
