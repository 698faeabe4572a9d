"""Moves the window through a recording, so that each word is heard whole, and once."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rushlight.tasks.speech.audio import Floats
from rushlight.tasks.speech.decoder import Reading, Request
from rushlight.tasks.speech.pauses import pauses_near, quietest, silent_frames
from rushlight.tasks.speech.record import Record
from rushlight.tasks.speech.spectrogram import Spectrogram

_FRAMES_IN_TIMESTAMP = 2
# So many equal segments in a row may be a loop.
_SUSPECT_RUN = 4


@dataclass(frozen=True)
class Stretch:
    """Text tokens, between two frames."""

    start: int
    end: int
    tokens: list[int]


@dataclass(frozen=True)
class Window:
    """What was heard in the frames from `start` up to `end`. The stretches count from `start`."""

    start: int
    end: int
    stretches: list[Stretch]
    reading: Reading | None


class Listener:
    def __init__(
        self, spectrogram: Spectrogram, record: Record, read: Callable[[Floats, Request], Reading], request: Request
    ) -> None:
        self._spectrogram, self._record, self._read, self._request = spectrogram, record, read, request
        # A second, for Whisper's window of thirty.
        self._beat = max(record.window // 30, 1)
        self._last_words: list[int] = []

    def windows(self) -> Iterator[Window]:
        start = 0
        while start < self._spectrogram.frames:
            self._request.check_stop()
            window = self._window_at(start)
            if window.reading is not None and window.stretches:
                self._request = dataclasses.replace(self._request, language=window.reading.language)
                self._last_words = window.stretches[-1].tokens
            yield window
            start = window.end

    def _window_at(self, start: int) -> Window:
        record, left = self._record, self._spectrogram.frames - start
        levels = self._spectrogram.levels(start, count := min(record.window, left))
        # Whisper makes up words for silence, and must start its first segment within a second.
        if (silent := silent_frames(levels)) == left:
            return Window(start, start + left, [], None)
        if silent >= 2 * self._beat:
            return Window(start, start + silent - self._beat // 2, [], None)
        is_cut = count < left  # Whether its end may be in a word.
        if is_cut and not self._request.timestamps:
            count, is_cut = quietest(levels, 2 * count // 3, count), False
        while True:
            is_plain = count == len(levels) and self._request.timestamps
            reading = self._read(self._spectrogram.features(start, None if is_plain else count), self._request)
            if reading.no_speech_prob > record.no_speech_threshold and reading.avg_logprob < record.logprob_threshold:
                return Window(start, start + (quietest(levels, 2 * count // 3, count) if is_cut else count), [], None)
            closed, rest = self._parse(reading.tokens, count)
            if settled := self._settle(closed, rest, reading.is_complete, levels[:count], is_cut):
                return Window(start, start + settled[1], settled[0], reading)
            if not is_cut and (reading.is_complete or count < 5 * self._beat):
                return Window(start, start + count, [*closed, *filter(None, [rest])], reading)
            # No timestamp tells where to go on, so the model gets less, up to a pause.
            sixths = (4, 6) if reading.is_complete else (2, 4)
            count, is_cut = quietest(levels, *(count * sixth // 6 for sixth in sixths)), False

    def _parse(self, tokens: list[int], count: int) -> tuple[list[Stretch], Stretch | None]:
        """Those that have an end, and the one that was begun after them."""
        first, closed = self._record.no_timestamps + 1, []
        start: int | None = None if self._request.timestamps else 0
        text: list[int] = []
        for token in tokens:
            frame = min((token - first) * _FRAMES_IN_TIMESTAMP, count)
            if token < first:
                text += [token] if token < self._record.end else []
            elif start is None:
                start = frame
            else:
                closed.append(Stretch(start, frame, text))
                start, text = None, []
        # What starts past the recording's end is made up.
        closed = [stretch for stretch in closed if stretch.start < count]
        return closed, None if start is None or start >= count else Stretch(start, count, text)

    def _settle(
        self, closed: list[Stretch], rest: Stretch | None, is_complete: bool, levels: Floats, is_cut: bool
    ) -> tuple[list[Stretch], int] | None:
        """The stretches that can be trusted, and the frame to go on from, if that is far enough."""
        if not closed:
            return None
        if (trusted := self._before_loop(closed)) < len(closed):
            closed = closed[:trusted]
        elif is_complete and rest is None:
            # The model says that no more speech follows. At a cut it often says so of a sentence that has begun.
            if not is_cut:
                return closed, len(levels)
            if len(levels) - closed[-1].end < self._beat:
                closed = closed[:-1]
        if not closed or closed[-1].end < self._beat:
            return None
        # A timestamp in the midst of speech may be a word off, so an earlier one is better, if it is at a pause.
        for index, pause in reversed(list(enumerate(pauses_near(levels, [stretch.end for stretch in closed])))):
            if pause is not None and pause > max(closed[index].start, closed[-1].end // 2):
                return [*closed[:index], dataclasses.replace(closed[index], end=min(closed[index].end, pause))], pause
        return closed, closed[-1].end

    def _before_loop(self, stretches: list[Stretch]) -> int:
        """Of a run of equal ones, the first is kept. The others are real if the next window hears them too."""
        count = 0
        for tokens, run in itertools.groupby(stretch.tokens for stretch in stretches):
            length = len(list(run))
            if length >= _SUSPECT_RUN and (count or tokens != self._last_words):
                return count + 1
            count += length
        return count
