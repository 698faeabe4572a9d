"""What a file of Whisper says of itself."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.tasks.speech.audio import RATES


@dataclass(frozen=True)
class Record:
    """The methods are those of a language model with an encoder: `encode(features)` and `forward(ids, start)`."""

    rate: int
    hop: int  # The samples from one frame of the spectrogram to the next.
    fft: int
    window: int  # The frames that the encoder reads.
    filters: list[list[float]]  # [mels, fft // 2 + 1]
    context: int
    # Tokens. Those of text come before `end`, and those of times after `no_timestamps`.
    start: int
    end: int
    previous: int  # It starts a prompt.
    no_timestamps: int
    suppress: list[int]
    suppress_first: list[int]
    languages: dict[str, int]  # By code. An English-only model has none, and no tasks.
    tasks: dict[str, int]
    names: dict[str, str]  # The codes of languages, by name. A code's first name is its usual one.
    language: str | None  # The model's own choice.
    translates: bool
    latest_start: int  # Of a window's first segment, in timestamps.
    no_speech_threshold: float
    logprob_threshold: float

    @property
    def frame_rate(self) -> float:
        return self.rate / self.hop


def read_record(fields: Mapping[str, Any], vocabulary: int, features: tuple[int, ...]) -> Record:
    """Checks the fields against the sizes of the logits and of the encoder's input. Raises as `reading` expects."""
    record = Record(**{field.name: fields[field.name] for field in dataclasses.fields(Record)})
    tokens = [record.start, record.end, record.previous, record.no_timestamps, *record.suppress, *record.suppress_first]
    tokens += [*record.languages.values(), *record.tasks.values()]
    sizes = record.rate, record.hop, record.fft, record.window, record.context, record.latest_start + 1
    filters, choices = np.array(record.filters, np.float32), record.languages or {"en": 0}
    checks = {
        "tokens": all(type(token) is int and 0 <= token < vocabulary for token in tokens),
        "order of tokens": 0 < record.end < record.no_timestamps < vocabulary - 1,
        "sizes": all(type(size) is int and size > 0 for size in sizes) and record.context >= 16,
        "frames": record.rate in RATES and record.rate / 1000 <= record.hop <= record.fft <= record.hop * record.window,
        "filters": filters.shape[1:] == (record.fft // 2 + 1,) and np.isfinite(filters).all(),
        "features": features == (1, len(filters), record.window),
        "languages": record.language in (None, *choices) and set(record.names.values()) == set(choices),
        "tasks": set(record.tasks) == ({"transcribe", "translate"} if record.languages else set()),
        "thresholds": math.isfinite(record.no_speech_threshold + record.logprob_threshold),
    }
    if wrong := [name for name, is_right in checks.items() if not is_right]:
        raise ValueError(f"wrong {wrong[0]}")
    return record
