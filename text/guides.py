"""Steers a sequence from within the engine's steps, which run ahead of its reader and on any thread.

A guide must not refer to its `Generation`, which could then never be dropped.
"""

from collections.abc import Callable

from rushlight.text.stopping import Transcript


class Guide:
    restricts = False  # Whether `allowed` is to be asked.

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._restart()

    def allowed(self) -> bytes:
        """A bit for each token that may come next."""
        raise NotImplementedError

    def accept(self, index: int, token: int) -> bool:
        """Whether the answer ends with this token. If Ctrl-C cuts a call short, it comes again."""
        if index < len(self._tokens):
            self._restart()
            return any(map(self._advance, self._tokens))
        self._tokens.append(token)
        return self._advance(token)

    def _restart(self) -> None:
        raise NotImplementedError

    def _advance(self, token: int) -> bool:
        raise NotImplementedError


class StopGuide(Guide):
    """Ends the answer at a stop string."""

    def __init__(self, new_transcript: Callable[[], Transcript]) -> None:
        self._new_transcript = new_transcript
        super().__init__()

    def _restart(self) -> None:
        self._transcript = self._new_transcript()

    def _advance(self, token: int) -> bool:
        self._transcript.add(token)
        return self._transcript.has_stopped
