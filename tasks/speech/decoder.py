"""Decodes one window greedily, under Whisper's rules for timestamps."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rushlight.errors import RunError
from rushlight.runtime import Module
from rushlight.tasks.speech.audio import Floats
from rushlight.tasks.speech.record import Record

# A loop is a phrase that comes so many times in a row, and over so many tokens, with no timestamp between.
_LOOP_ROUNDS, _LOOP_TOKENS = 4, 64


@dataclass(frozen=True)
class Request:
    language: str | None
    translate: bool
    prompt: list[int]
    timestamps: bool
    check_stop: Callable[[], None]


@dataclass(frozen=True)
class Reading:
    tokens: list[int]
    is_complete: bool  # Otherwise it looped, of which one round is kept, or it filled the context.
    language: str
    avg_logprob: float
    no_speech_prob: float


class Decoder:
    """It keeps nothing from one window to the next."""

    def __init__(self, module: Module, record: Record) -> None:
        self._module, self._record = module, record
        self._suppress = np.array(record.suppress, np.intp)
        self._chunk = module.signature().inputs[0].ranges[1][1]

    def read(self, features: Floats, request: Request) -> Reading:
        record = self._record
        self._module.run("encode", [features])
        # Both the language and the chance of no speech are predicted at the start token.
        ids = [*([record.previous, *request.prompt] if request.prompt else []), record.start]
        language, logits = request.language, None
        if language is None:
            logits = self._logits([record.start], 0)
            language = list(record.languages)[logits[list(record.languages.values())].argmax()]
        if logits is None or request.prompt:
            logits = self._logits(ids, 0)
        no_speech_prob = math.exp(logits[record.no_timestamps - 1] - _log_sum_exp(logits))
        task = "translate" if request.translate else "transcribe"
        rest = [record.languages[language], record.tasks[task]] if record.languages else []
        rest += [] if request.timestamps else [record.no_timestamps]
        if rest:
            logits = self._logits(rest, len(ids))
        tokens, is_complete, logprob = self._generate(logits, len(ids) + len(rest), request)
        return Reading(tokens, is_complete, language, logprob, no_speech_prob)

    def _logits(self, ids: list[int], start: int) -> Floats:
        for done in range(0, len(ids), self._chunk):
            inputs = np.array([ids[done : done + self._chunk]]), np.array(start + done)
            logits: Floats = self._module.run("forward", inputs)[0][0]
        return logits

    def _generate(self, logits: Floats, start: int, request: Request) -> tuple[list[int], bool, float]:
        """The tokens, whether the model ended them, and their mean log-probability."""
        record, total = self._record, 0.0
        tokens: list[int] = []
        logits[record.suppress_first] = -np.inf
        while True:
            request.check_stop()
            token, logprob = self._choose(logits, tokens, request.timestamps)
            total += logprob
            if token == record.end:
                return tokens, True, total / (len(tokens) + 1)
            tokens.append(token)
            if (surplus := looped_tokens(tokens)) or start + len(tokens) >= record.context:
                return tokens[: len(tokens) - surplus], False, total / len(tokens)
            logits = self._logits([token], start + len(tokens) - 1)

    def _choose(self, logits: Floats, tokens: list[int], timestamps: bool) -> tuple[int, float]:
        """The rules leave one range of text and one of times, so the others are not even read."""
        logits[self._suppress] = -np.inf
        first = self._record.no_timestamps + 1
        text, times = self._allowed(tokens) if timestamps else (slice(0, first), slice(0, 0))
        best, of_text, of_times = _best(logits, text), -math.inf, _log_sum_exp(logits[times])
        if best is None or of_times > logits[best]:  # The times count together.
            best = _best(logits, times)
        else:
            of_text = _log_sum_exp(logits[text])
        if best is None or not math.isfinite(logits[best]):
            raise RunError("the model's logits are not finite")
        return best, float(logits[best] - np.logaddexp(of_text, of_times))

    def _allowed(self, tokens: list[int]) -> tuple[slice, slice]:
        """Each stretch of text stands between two timestamps, and time does not run backwards."""
        record, first = self._record, self._record.no_timestamps + 1
        text, nothing = slice(0, record.no_timestamps), slice(0, 0)
        if not tokens:
            return nothing, slice(first, first + record.latest_start + 1)
        if tokens[-1] < first:
            return text, slice(max(tokens) + 1, None)
        if len(tokens) == 1 or tokens[-2] >= first:
            return text, nothing
        return slice(record.end, record.no_timestamps), slice(tokens[-1], None)


def _best(logits: Floats, among: slice) -> int | None:
    part = logits[among]
    return among.start + int(part.argmax()) if len(part) else None


def _log_sum_exp(logits: Floats) -> float:
    largest = float(logits.max(initial=-np.inf))
    return largest + math.log(np.exp(logits - largest).sum()) if math.isfinite(largest) else largest


def looped_tokens(tokens: list[int]) -> int:
    """If they end in a loop, how many of them come after its first round."""
    if len(tokens) < _LOOP_TOKENS or tokens.count(tokens[-1]) < _LOOP_ROUNDS:
        return 0
    for period in range(1, len(tokens) // _LOOP_ROUNDS + 1):
        if tokens[-1 - period] == tokens[-1]:
            length = max(_LOOP_ROUNDS * period, _LOOP_TOKENS)
            if tokens[-length:-period] == tokens[period - length :]:
                return length - period
    return 0
