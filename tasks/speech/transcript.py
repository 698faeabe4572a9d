"""What was said and when, and the formats in which that is written."""

import dataclasses
import html
import json
import re
from dataclasses import dataclass

from rushlight.errors import RunError

FORMATS = "text", "srt", "vtt", "json"


@dataclass(frozen=True)
class Segment:
    """`text` was said from `start` to `end`, in seconds, and `tokens` are its ids.

    `avg_logprob` and `no_speech_prob` are Whisper's own measures of the window that it was heard in.
    """

    start: float
    end: float
    text: str
    tokens: list[int]
    avg_logprob: float
    no_speech_prob: float


@dataclass(frozen=True)
class Transcript:
    """The `text` of a recording of `duration` seconds, and its `segments`.

    `language` is the code of what is spoken, such as "en". It is None if there was no speech to tell it from.
    """

    text: str
    language: str | None
    duration: float
    segments: list[Segment]

    def format(self, kind: str) -> str:
        """The content of a file: "text", with a line for each segment; the subtitles "srt" or "vtt"; or "json"."""
        if kind not in FORMATS:
            raise RunError(f"expected one of the formats {', '.join(FORMATS)}, got {kind!r:.80}")
        if kind == "json":
            return json.dumps(dataclasses.asdict(self), ensure_ascii=False) + "\n"
        # An empty line would end a cue, and a control character could command a terminal.
        lines = [re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", segment.text).strip() for segment in self.segments]
        if kind == "text":
            return "".join(f"{line}\n" for line in lines)
        cues = [(segment, line) for segment, line in zip(self.segments, lines, strict=True) if line]
        if kind == "vtt":
            return "WEBVTT\n\n" + "".join(f"{_times(at, '.')}\n{html.escape(line, False)}\n\n" for at, line in cues)
        return "".join(f"{i}\n{_times(at, ',')}\n{_without_markup(line)}\n\n" for i, (at, line) in enumerate(cues, 1))


def _times(segment: Segment, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"

    return f"{clock(segment.start)} --> {clock(segment.end)}"


def _without_markup(line: str) -> str:
    """SRT has no escapes. An invisible word joiner keeps a player from finding a tag or an arrow."""
    return re.sub(r"<(?=[/\w])|\{(?=\\|\w:)|--(?=>)", "\\g<0>\u2060", line)
