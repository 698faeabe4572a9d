"""What `load` gives. A subclass for each task overrides the method of that name."""

import dataclasses
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import RunError
from rushlight.tasks.record import PURPOSES
from rushlight.tasks.speech.transcript import Transcript


@dataclass
class Usage:
    """Give one to a call, which appends to its lists for each text in turn.

    `tokens` are those that the model read, with the prompt and special tokens. `truncated` is whether the text was cut.
    """

    tokens: list[int] = dataclasses.field(default_factory=list)
    truncated: list[bool] = dataclasses.field(default_factory=list)


class Task:
    """A model with all that goes before and after it. Any thread may use it.

    `task` is "embed", "rank", "classify" or "transcribe". The methods of the other three raise RunError.
    A model of texts has a `context`, the most tokens that it reads, and `prompts`, by name. An embedder has its
    vectors' `width`. A classifier has `labels`, and `takes_images` says which kind it is. Whisper has
    `languages`: their English names, by code.
    """

    task: str
    context: int
    prompts: dict[str, str]
    width: int
    labels: list[str]
    languages: dict[str, str]
    takes_images = False

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        normalize: bool = False,
        truncate: bool = True,
        usage: Usage | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text, as `SentenceTransformer.encode` gives. A lone string is one text, and gives one row.

        Args:
            prompt_name: One of the model's prompts, such as "query". By default its default prompt, if it has one.
            prompt: Text to put before each text, in place of a named prompt.
            dimensions: Keep only so many of each vector's first numbers.
            normalize: Scale each vector to a length of 1, after that.
            truncate: If false, a text with more tokens than the model reads raises RunError, and is not cut.
            usage: Is told how many tokens each text had, and which were cut.
        """
        raise self._not_for("embed")

    def rank(
        self,
        query: str,
        documents: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool = True,
        usage: Usage | None = None,
    ) -> NDArray[np.float32]:
        """A score for each document, in their order, as `CrossEncoder.predict` gives. The options are `embed`'s."""
        raise self._not_for("rank")

    def classify(
        self, texts_or_images: Any, *, top: int | None = None, truncate: bool = True, usage: Usage | None = None
    ) -> list[list[tuple[str, float]]]:
        """For each input, a list of (label, probability), best first. A lone input gives one such list in a list.

        Args:
            texts_or_images: Strings or pairs of strings; or paths, the bytes of files, PIL images or uint8 arrays.
            top: Keep only so many labels of each. By default all.
            truncate: As for `embed`, and so is `usage`.
        """
        raise self._not_for("classify")

    def transcribe(
        self,
        path_or_samples: Any,
        *,
        rate: int | None = None,
        language: str | None = None,
        translate: bool | None = None,
        prompt: str | None = None,
        timestamps: bool = True,
        max_seconds: float | None = None,
        stop: threading.Event | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Transcript:
        """What is said in a recording of any length, and when. One that can't be read raises AudioError.

        Args:
            path_or_samples: A file, as a path, bytes or a binary file object; or an array of floats from -1 to 1 or
                of int16, as [samples] or [samples, channels].
            rate: An array's samples in a second, if they are not the model's 16,000.
            language: A code or an English name. By default the one that the model states, or else detects.
            translate: Write in English, whatever is spoken. By default as the model states.
            prompt: Text that the model takes to come before each window, such as names in their spelling.
            timestamps: If false, each window is one segment. That suits a model that was tuned without timestamps.
            max_seconds: A longer recording raises AudioTooLongError, before the model runs.
            stop: Once any thread has set it, the call raises RunError.
            progress: Is called after each window with the share of the recording that is done.
        """
        raise self._not_for("transcribe")

    def __repr__(self) -> str:
        return f"<rushlight.tasks.Task for {PURPOSES[self.task]}>"

    def _not_for(self, wanted: str) -> RunError:
        return RunError(f"this file is for {PURPOSES[self.task]}, not for {PURPOSES[wanted]}: use `{self.task}`")
