"""Generates text from an exported language model."""

import functools
import operator
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from rushlight import runtime
from rushlight.errors import RunError
from rushlight.runtime.module import Data, Source
from rushlight.text import template
from rushlight.text.chat import ChatEncoder
from rushlight.text.penalties import penalize
from rushlight.text.record import TOKENIZER_KEY, read_record
from rushlight.text.sampling import Sampler
from rushlight.text.settings import Settings, is_count
from rushlight.text.stopping import StopFilter, sort_stops
from rushlight.text.tokens import TextStream, Vocabulary

Prompt = str | template.Messages | Sequence[int]


def load(
    path_or_bytes: Source, *, threads: int | None = None, data: Data = None, memory_limit: int | None = None
) -> "LanguageModel":
    """Loads a file that `rushlight.text.export` or `rushlight export` made of a language model."""
    return LanguageModel(runtime.load(path_or_bytes, threads=threads, data=data, memory_limit=memory_limit))


class LanguageModel:
    """A model with its tokenizer and its key-value cache. A prompt that starts as the last one did reuses the cache."""

    def __init__(self, module: runtime.Module) -> None:
        """Use `load`."""
        metadata = module.metadata
        self._module, self._record = module, read_record(metadata)
        self._vocabulary = Vocabulary(metadata[TOKENIZER_KEY])
        self._settings = Settings(**self._record.generation)
        self._cached: list[int] = []
        self._was_cut_short = False
        self._locks: dict[int, threading.Lock] = {}  # By process, since a fork can leave one locked for ever.

    @property
    def context(self) -> int:
        """How many tokens the cache holds."""
        return self._record.context

    @property
    def has_chat_template(self) -> bool:
        """Without one, a prompt is text to continue."""
        return bool(self._record.chat_template)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: Iterable[int | str] = (),
        timeout: float | None = None,
    ) -> "Generation":
        """An iterator over the pieces of the answer, which are computed as it is read.

        What is not given comes from the model's `generation_config.json`. Where that is silent too, the temperature
        is 0.7 and `top_p` is 0.95.

        Args:
            prompt: A user's message, or text to continue if the model has no chat template; a conversation, as
                dicts of `role` and `content`; or token ids.
            max_tokens: The answer also ends at a stop, or at the end of the context.
            temperature: 0 always takes the likeliest token.
            top_k: Sample among so many of the likeliest tokens.
            top_p: Sample among the fewest tokens whose probabilities add up to this.
            min_p: Leave out tokens that are less likely than this share of the likeliest.
            repetition_penalty: Above 1, tokens of the prompt and of the answer so far become less likely.
            seed: Makes sampling repeatable.
            stop: Strings and token ids that end the answer, and are left out of its text.
            timeout: The most seconds for each run of the model, on a token or a chunk of the prompt.
        """
        if max_tokens is not None and not is_count(max_tokens):
            raise RunError(f"expected max_tokens to be a whole number of 0 or more, got {max_tokens!r}")
        settings = self._settings.overridden(
            max_new_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
        )
        sampler = Sampler(settings, seed)
        stops = stop if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else [stop]
        stops = [*settings.stop_strings, *([] if stop is None else stops)]
        stop_tokens, stop_strings = sort_stops(stops, self._record.stop_tokens, self._vocabulary)
        ids, is_chat = self._encode(prompt)
        if not ids:
            raise RunError("the prompt is empty")
        if len(ids) > self.context:
            raise RunError(
                f"the prompt has {len(ids)} tokens, but the file's context holds {self.context}: "
                "shorten it, or export with a larger context"
            )
        return Generation(self, ids, is_chat, settings, sampler, stop_tokens, stop_strings, timeout)

    @functools.cached_property
    def _chat(self) -> ChatEncoder:
        return ChatEncoder(self._record, self._vocabulary)

    def _encode(self, prompt: Prompt) -> tuple[list[int], bool]:
        """The prompt's tokens, and whether the template made them."""
        if isinstance(prompt, str) and not self.has_chat_template:
            return self._vocabulary.encode(prompt, add_special_tokens=True), False
        if isinstance(prompt, bytes | bytearray | Mapping) or not isinstance(prompt, Iterable):
            raise RunError(f"expected text, messages or token ids as the prompt, got {type(prompt).__name__}")
        items = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        ids = [operator.index(item) for item in items if isinstance(item, Integral)]
        if wrong := [token for token in ids if not 0 <= token < 2**32]:
            raise RunError(f"{wrong[0]} is not the id of a token")
        if len(ids) == len(items):
            return ids, False
        messages = [template.as_message(item) for item in items]
        if not self.has_chat_template:
            raise RunError("this model has no chat template: give it text to continue")
        return self._chat.encode(messages), True

    def _logits_after(self, tokens: list[int], timeout: float | None) -> tuple[NDArray[np.float32], int]:
        """Also says how many of the tokens were in the cache."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._was_cut_short:  # After a failure, a timeout or Ctrl-C, the module runs only once it is reset.
                self._cached.clear()
                self._module.reset()
            self._was_cut_short = True
            # The last token always runs, since the cache holds no logits.
            reused = min(len(self._cached), len(tokens) - 1)
            if self._cached[:reused] != tokens[:reused]:
                reused = int(np.flatnonzero(np.not_equal(self._cached[:reused], tokens[:reused]))[0])
            del self._cached[reused:]
            for start in range(reused, len(tokens), self._record.chunk):
                chunk = tokens[start : start + self._record.chunk]
                outputs = self._module.run("forward", [np.array([chunk], np.int64), np.array(start, np.int64)], timeout)
                self._cached += chunk
            self._was_cut_short = False
        logits = outputs[0] if outputs else None
        if not isinstance(logits, np.ndarray) or logits.dtype.kind != "f" or not logits.size:
            raise RunError("the file's forward method returns no logits")
        return logits.reshape(-1), reused


class Generation(Iterator[str]):
    """Yields text, in whole characters.

    `text`, `token_ids`, `prompt_ids`, `reused_tokens` and `finish_reason` describe what has been read so far.
    """

    text: str = ""
    prompt_ids: list[int]
    token_ids: list[int]  # With those of the stop, if there was one.
    reused_tokens: int = 0  # Those of the prompt that were in the cache.
    finish_reason: str | None = None  # "stop", "max_tokens" or "context".

    def __init__(
        self,
        model: LanguageModel,
        prompt: list[int],
        is_chat: bool,
        settings: Settings,
        sampler: Sampler,
        stop_tokens: set[int],
        stop_strings: set[str],
        timeout: float | None,
    ) -> None:
        """Use `LanguageModel.generate`."""
        self.prompt_ids, self.token_ids = prompt, []
        self._prefill_seconds = self._decode_seconds = 0.0
        self._model, self._settings, self._sampler, self._timeout = model, settings, sampler, timeout
        self._max_tokens = settings.token_limit(len(prompt))
        self._stop_tokens, self._filter = stop_tokens, StopFilter(stop_strings)
        self._stream = TextStream(model._vocabulary, [] if is_chat else prompt)

    def __next__(self) -> str:
        piece = ""
        while not piece and not self.finish_reason:
            if reason := self._reason_to_end():
                piece = self._filter.add(self._stream.finish()) + self._filter.finish()
                self.finish_reason = "stop" if self._filter.has_stopped else reason
            elif (token := self._next_token()) not in self._stop_tokens:
                piece = self._filter.add(self._stream.add(token))
        if not piece:
            raise StopIteration
        self.text += piece
        return piece

    @property
    def prefill_speed(self) -> float | None:
        """Tokens of the prompt in a second."""
        return (len(self.prompt_ids) - self.reused_tokens) / self._prefill_seconds if self._prefill_seconds else None

    @property
    def decode_speed(self) -> float | None:
        """Tokens in a second, after the first."""
        return (len(self.token_ids) - 1) / self._decode_seconds if self._decode_seconds else None

    def _reason_to_end(self) -> str | None:
        if self._filter.has_stopped or (self.token_ids and self.token_ids[-1] in self._stop_tokens):
            return "stop"
        if len(self.token_ids) == self._max_tokens:
            return "max_tokens"
        return "context" if len(self.prompt_ids) + len(self.token_ids) > self._model.context else None

    def _next_token(self) -> int:
        began = time.perf_counter()
        logits, reused = self._model._logits_after(self.prompt_ids + self.token_ids, self._timeout)
        penalize(logits, self._settings, self.prompt_ids, self.token_ids, self._model._record.stop_tokens)
        token = self._sampler.choose(logits)
        if self.token_ids:
            self._decode_seconds += time.perf_counter() - began
        else:
            self.reused_tokens, self._prefill_seconds = reused, time.perf_counter() - began
        self.token_ids.append(token)
        return token
