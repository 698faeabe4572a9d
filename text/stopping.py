"""Ends a stream of text at a stop string."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral

from rushlight.errors import RunError
from rushlight.text.tokens import TextStream, Vocabulary


def sort_stops(stops: Iterable[object], ends: Collection[int], vocabulary: Vocabulary) -> tuple[set[int], set[str]]:
    """Token ids, the model's own `ends` among them, and strings."""
    tokens, strings = set(ends), set[str]()
    for stop in stops:
        if isinstance(stop, Integral):
            tokens.add(int(stop))
            continue
        if not isinstance(stop, str) or not stop:
            raise RunError(f"expected a token id or some text to stop at, got {stop!r}")
        strings.add(stop)
        # The text of an answer leaves special tokens out. What follows an end token is never reached.
        inside = sorted(name for name in vocabulary.special if len(name) > 1 and name in stop)
        if stop in vocabulary.special:
            tokens.add(vocabulary.added[stop])
        elif inside and not any(stop.startswith(name) and vocabulary.added[name] in ends for name in inside):
            raise RunError(f"no answer's text holds {stop!r}, since {inside[0]} is a special token: give it alone")
    return tokens, strings


class StopFilter:
    """Passes text on up to the first stop string, and holds back whatever may yet become one."""

    def __init__(self, stops: Collection[str]) -> None:
        self._stops, self._held = stops, ""
        self.has_stopped = False

    def add(self, piece: str) -> str:
        if self.has_stopped:
            return ""
        text = self._held + piece
        if starts := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped, self._held = True, ""
            return text[: min(starts)]
        end = next((start for start in range(len(text)) if self._begins_a_stop(text[start:])), len(text))
        self._held = text[end:]
        return text[:end]

    def finish(self) -> str:
        """What was held back, now that no more text comes."""
        held, self._held = self._held, ""
        return held

    def _begins_a_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)


class Transcript:
    """An answer's text, token by token, up to a stop string. `markers` spell some special tokens, by their ids."""

    def __init__(
        self, vocabulary: Vocabulary, earlier: list[int], stops: Collection[str], markers: Mapping[int, str]
    ) -> None:
        self._text, self._filter, self._markers = TextStream(vocabulary, earlier), StopFilter(stops), markers

    @property
    def has_stopped(self) -> bool:
        return self._filter.has_stopped

    def add(self, token: int) -> str:
        return self._filter.add(self._text.add(token) + self._markers.get(token, ""))

    def finish(self) -> str:
        return self._filter.add(self._text.finish()) + self._filter.finish()
