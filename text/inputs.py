"""Reads a prompt of any kind, and gives what the engine takes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import LoadError, RunError
from rushlight.text import template
from rushlight.text.call_formats import CallFormat
from rushlight.text.call_probing import call_format
from rushlight.text.chat import ChatEncoder
from rushlight.text.record import Record
from rushlight.text.tokens import Vocabulary, as_ids, has_items, listed
from rushlight.text.tools import THINK, CallFilter, as_tools

Prompt = str | template.Messages | Sequence[int] | NDArray[Any]

# Enough to hold THINK and some line breaks, even a byte at a time.
_LAST_TOKENS = 12


@dataclass(frozen=True)
class Input:
    ids: list[int]
    earlier: list[int]  # The tokens whose text the answer goes on from, if it does.
    begun: str = ""  # The text of a last message that it goes on from.
    tools: Sequence[dict[str, Any]] = ()
    features: NDArray[Any] | None = None


class PromptReader:
    def __init__(self, record: Record, vocabulary: Vocabulary, source: tuple[np.dtype[Any], list[int]] | None) -> None:
        """`source` is the dtype and the largest sizes of what the encoder takes."""
        if source and not source[1]:
            raise LoadError("the file's encode method takes a tensor with no axes")
        self._record, self._vocabulary, self._source = record, vocabulary, source
        self._tool_record = dataclasses.replace(record, chat_template=record.tool_template or record.chat_template)
        self._chat, self._tool_chat = (ChatEncoder(each, vocabulary) for each in (record, self._tool_record))

    def read(self, prompt: Any, tools: object, variables: object, continues: bool | None) -> Input:
        tools, variables = as_tools(tools), template.as_variables(variables)
        plain = self._read_plain(prompt)
        if not isinstance(plain, Input):
            return self._read_chat(plain, tools, variables, continues)
        for name, value in {
            "tools": tools,
            "template_variables": variables,
            "continue_final_message": continues,
        }.items():
            if value:
                lack = "this prompt is not messages" if self._record.chat_template else "this model has none"
                raise RunError(f"{name} is for a chat template, and {lack}")
        return plain

    def for_engine(self, read: Input) -> tuple[list[int], NDArray[Any] | None]:
        """The tokens that the answer follows, and the encoder's source."""
        if not self._source:
            return read.ids, None
        if read.features is not None:
            return self._record.decoder_start, read.features
        if not read.ids:
            raise RunError("the prompt is empty")
        if len(read.ids) > (most := self._source[1][-1]):
            raise RunError(f"the prompt has {len(read.ids)} tokens, but the file's encoder takes {most}: shorten it")
        return self._record.decoder_start, np.array([read.ids], np.int64)

    def call_filter(self, read: Input) -> CallFilter | None:
        if not read.tools:
            return None
        is_thinking = self._vocabulary.decode(read.ids[-_LAST_TOKENS:], skip_special=False).rstrip().endswith(THINK)
        return CallFilter(self._call_format, read.tools, read.begun, is_thinking)

    @functools.cached_property
    def _call_format(self) -> CallFormat:
        return call_format(self._tool_record, self._vocabulary)

    def _read_plain(self, prompt: Any) -> Input | list[Any]:
        """Gives the items of a prompt that is for the template."""
        if self._source and self._source[0].kind == "f":
            return Input([], [], features=_as_features(prompt, *self._source))
        if isinstance(prompt, str):
            if self._record.chat_template:
                return [{"role": "user", "content": prompt}]
            ids = self._vocabulary.encode(prompt, add_special_tokens=True)
        elif isinstance(prompt, bytes | bytearray | Mapping) or not has_items(prompt):
            raise RunError(f"expected text, messages or token ids as the prompt, got {type(prompt).__name__}")
        else:
            items = listed(prompt)
            if not all(isinstance(item, Integral) for item in items):
                return items
            ids = as_ids(items)
        return Input(ids, [] if self._source else ids)

    def _read_chat(
        self, items: list[Any], tools: list[dict[str, Any]], variables: dict[str, Any], continues: bool | None
    ) -> Input:
        messages = [template.as_message(item) for item in items]
        if not self._record.chat_template:
            raise RunError("this model has no chat template: give it text to continue")
        last = messages[-1]
        if continues is None:
            is_begun = last["role"] == "assistant" and "content" in last and not last.get("tool_calls")
            continues = is_begun and not self._source
        elif continues and self._source:
            raise RunError("a model with an encoder can't continue a message")
        if tools:
            messages = [self._call_format.with_calls_shown(message) for message in messages]
            variables = variables | {"tools": tools}
        chat = template.Chat(messages, variables, bool(continues))
        ids = (self._tool_chat if tools else self._chat).encode(chat)
        return Input(ids, ids, template.text_of(last), tools) if continues else Input(ids, [], "", tools)


def _as_features(prompt: Any, dtype: np.dtype[Any], sizes: list[int]) -> NDArray[Any]:
    expected = f"expected the encoder's features as the prompt, an array of floats of shape {sizes}"
    try:
        features = np.asarray(prompt)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RunError(f"{expected}: {error}") from None
    if features.dtype.kind != "f":
        raise RunError(f"{expected}, got {features.dtype if hasattr(prompt, 'dtype') else type(prompt).__name__}")
    batch = features[None] if features.ndim == len(sizes) - 1 else features
    if batch.ndim != len(sizes) or not all(0 < size <= most for size, most in zip(batch.shape, sizes, strict=True)):
        raise RunError(f"{expected}, got {list(features.shape)}")
    return np.ascontiguousarray(batch, dtype)
