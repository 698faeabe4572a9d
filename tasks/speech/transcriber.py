"""The task `transcribe`."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from rushlight.errors import RunError
from rushlight.runtime import Module
from rushlight.tasks.speech import audio
from rushlight.tasks.speech.decoder import Decoder, Reading, Request
from rushlight.tasks.speech.record import read_record
from rushlight.tasks.speech.spectrogram import Spectrogram
from rushlight.tasks.speech.transcript import Segment, Transcript
from rushlight.tasks.speech.windows import Listener, Window
from rushlight.tasks.task import Task
from rushlight.text.record import TOKENIZER_KEY
from rushlight.text.tokens import Vocabulary

# The spectrogram of a few minutes. That of a longer recording goes to disk.
_IN_MEMORY = 8 << 20
_SECONDS_BETWEEN_CHECKS = 0.05


class Transcriber(Task):
    task = "transcribe"

    def __init__(self, module: Module, fields: Mapping[str, Any]) -> None:
        logits, features = module.signature().outputs[0].shape, module.signature("encode").inputs[0].shape
        self._module, self._fields = module, fields
        self._record = record = read_record(fields, (logits or (0,))[-1], features or ())
        self._vocabulary = Vocabulary(module.metadata[TOKENIZER_KEY])
        self._decoder, self._turn = Decoder(module, record), threading.Lock()
        self.languages = {code: name for name, code in reversed(record.names.items())}

    def __reduce__(self) -> tuple[Any, ...]:
        # A fresh module, since this one's state is the last window that it heard.
        return type(self), (self._module.spawn(), self._fields)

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
        def check_stop() -> None:
            if stop is not None and stop.is_set():
                raise RunError("the transcription was stopped")

        if max_seconds is not None and not (isinstance(max_seconds, Real) and float(max_seconds) > 0):
            raise RunError(f"expected max_seconds to be a number above 0, got {max_seconds!r:.80}")
        if stop is not None and not hasattr(stop, "is_set"):
            raise RunError(f"expected stop to be a threading.Event, got {type(stop).__name__}")
        if progress is not None and not callable(progress):
            raise RunError(f"expected progress to be a function, got {type(progress).__name__}")
        record = self._record
        if translate and not record.languages:
            raise RunError("this model knows only English, and can't translate")
        translate = record.translates if translate is None else translate
        request = Request(self._code_of(language), translate, self._tokens_of(prompt), timestamps, check_stop)
        windows = []
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
            with contextlib.closing(audio.read(path_or_samples, rate, record.rate, max_seconds)) as blocks:
                spectrogram = Spectrogram(_checking(blocks, check_stop), record, file)
            for window in Listener(spectrogram, record, self._read_in_turn, request).windows():
                windows.append(window)
                if progress is not None:
                    progress(window.end / spectrogram.frames)
        return self._transcript(windows, request.language, spectrogram.seconds)

    def _code_of(self, language: str | None) -> str | None:
        if language is None:
            return self._record.language
        name = str(language).lower()
        if (code := self._record.names.get(name, name)) not in self.languages:
            raise RunError(f"this model has no language {language!r:.80}; it has {', '.join(sorted(self.languages))}")
        return code

    def _tokens_of(self, prompt: str | None) -> list[int]:
        if not isinstance(prompt, str | None):
            raise RunError(f"expected the prompt to be text, got {type(prompt).__name__}")
        if not prompt or prompt.isspace():
            return []
        tokens = self._vocabulary.encode(" " + prompt.strip(), add_special_tokens=False)
        if special := [token for token in tokens if token >= self._record.end]:
            raise RunError(f"the prompt holds the special token {self._vocabulary.decode(special[:1], False)}")
        return tokens[1 - self._record.context // 2 :]

    def _read_in_turn(self, features: audio.Floats, request: Request) -> Reading:
        while not self._turn.acquire(timeout=_SECONDS_BETWEEN_CHECKS):
            request.check_stop()
        try:
            return self._decoder.read(features, request)
        finally:
            self._turn.release()

    def _transcript(self, windows: list[Window], language: str | None, duration: float) -> Transcript:
        segments, decode = [], self._vocabulary.decode
        for window in windows:
            for stretch in window.stretches:
                if (heard := window.reading) is not None and (text := decode(stretch.tokens).strip()):
                    start, end = ((window.start + at) / self._record.frame_rate for at in (stretch.start, stretch.end))
                    segments.append(Segment(start, end, text, stretch.tokens, heard.avg_logprob, heard.no_speech_prob))
                    language = language or heard.language
        text = decode([token for segment in segments for token in segment.tokens]).strip()
        return Transcript(text, language, duration, segments)


def _checking(blocks: Iterable[audio.Floats], check_stop: Callable[[], None]) -> Iterator[audio.Floats]:
    for block in blocks:
        check_stop()
        yield block
