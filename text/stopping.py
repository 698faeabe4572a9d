"""Ends a stream of text at a stop string."""

from collections.abc import Collection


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
