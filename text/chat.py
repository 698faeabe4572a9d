"""Turns a conversation into token ids, in which only the template's control tokens are control tokens.

The template runs a second time, on messages in which each control token has lost its first character. Those that are
left in that text are the template's, and the same places in the true text are all that may become control tokens.
"""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from rushlight.errors import RunError
from rushlight.text import template
from rushlight.text.record import Record
from rushlight.text.tokens import Vocabulary

# Templates refuse some roles, and some orders.
_SAMPLE_ROLES = ["user"], ["system", "user"], ["user", "assistant", "user"], ["user", "assistant", "tool"]


class _TokenSet:
    def __init__(self, tokens: Collection[str]) -> None:
        self.pattern = re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")
        self._beginnings = {token[:end] for token in tokens for end in range(1, len(token))}
        self._longest = max(map(len, tokens), default=0)

    def spoil(self, value: Any) -> Any:
        """The same value, in whose strings no token starts. Each string keeps its length."""
        if isinstance(value, dict):
            return {
                self._spoil_name(key): self._spoil_name(item) if key == "role" else self.spoil(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(self.spoil, value))
        if not isinstance(value, str):
            return value
        letters = list(value)
        for start in self._starts(value):
            letters[start] = "^" if value[start] == "~" else "~"  # Neither JSON nor repr escapes these.
        return "".join(letters)

    def _spoil_name(self, name: Any) -> Any:
        """A template has to recognize the names of fields and roles, even in a vocabulary where they are tokens."""
        return name if isinstance(name, str) and name.isidentifier() else self.spoil(name)

    def _starts(self, text: str) -> list[int]:
        starts = [-1]
        while found := self.pattern.search(text, starts[-1] + 1):
            starts.append(found.start())
        # The next string could finish what this one begins.
        text = text.rstrip()
        tail = range(max(len(text) - self._longest, 0), len(text))
        return starts[1:] + [at for at in tail if text[at:] in self._beginnings and not text[at:].isalnum()]


class ChatEncoder:
    def __init__(self, record: Record, vocabulary: Vocabulary) -> None:
        self._record, self._vocabulary = record, vocabulary

    def encode(self, messages: list[dict[str, Any]]) -> list[int]:
        text = template.render(self._record, messages)
        ids = self._vocabulary.encode(text, add_special_tokens=False)
        written = self._written_by_template(messages, text)
        spelled = self._control.pattern.findall(text)
        # A tokenizer that normalizes can also find a token that the text does not spell.
        control_ids = set(self._control_ids.values())
        found = Counter(token for token in ids if token in control_ids)
        if len(spelled) == len(written) and found <= Counter(self._control_ids[token] for token in spelled):
            return ids
        vocabulary, names = self._renamed
        parts, end = [], 0
        for token in written:
            parts += [text[end : token.start()], names[token[0]]]
            end = token.end()
        return vocabulary.encode("".join(parts) + text[end:], add_special_tokens=False)

    def _written_by_template(self, messages: list[dict[str, Any]], text: str) -> list[re.Match[str]]:
        if (written := self._surviving(messages, text, self._control)) is not None:
            return written
        # Some templates take an earlier answer apart, at tokens such as </think> that the model wrote into its text.
        # They get to see as few of those as they need.
        answers = str([message for message in messages if message["role"] == "assistant"])
        markup = sorted({token for token in self._control_ids if token in answers} - self._vocabulary.special)
        spoiled = self._control_ids.keys() - markup
        if (written := self._surviving(messages, text, _TokenSet(spoiled))) is None:
            raise RunError("a message holds a control token that can't stay text, since the chat template acts on it")
        for token in markup:
            if (fewer := self._surviving(messages, text, _TokenSet(spoiled | {token}))) is not None:
                written, spoiled = fewer, spoiled | {token}
        return written

    def _surviving(
        self, messages: list[dict[str, Any]], text: str, in_answers: _TokenSet
    ) -> list[re.Match[str]] | None:
        """The control tokens that `text` has without those of the messages, or None if it would be another text."""
        spoiled = [(in_answers if m["role"] == "assistant" else self._control).spoil(m) for m in messages]
        other = text if spoiled == messages else template.render(self._record, spoiled)
        tokens = list(self._control.pattern.finditer(other))
        return tokens if len(other) == len(text) and all(text.startswith(t[0], t.start()) for t in tokens) else None

    @functools.cached_property
    def _control_ids(self) -> dict[str, int]:
        """Special tokens, stop tokens, and the markup that the template writes, such as <tool_call>."""
        record, vocabulary = self._record, self._vocabulary
        texts = template.literals(record)
        for roles in _SAMPLE_ROLES:  # It may put tokens together, as in '<|' + role + '|>'.
            with contextlib.suppress(RunError):
                texts.append(template.render(record, [{"role": role, "content": ""} for role in roles]))
        known, named = "\0".join(texts), vocabulary.special.union(record.control_tokens)

        def is_control(token: str, index: int) -> bool:
            is_markup = token in known and re.search(r"[^\w\s]", token) is not None
            return (token in named or index in record.stop_tokens or is_markup) and not vocabulary.is_letter(token)

        return {token: index for token, index in vocabulary.added.items() if token and is_control(token, index)}

    @functools.cached_property
    def _control(self) -> _TokenSet:
        return _TokenSet(self._control_ids)

    @functools.cached_property
    def _renamed(self) -> tuple[Vocabulary, dict[str, str]]:
        return self._vocabulary.with_secret_names(self._control_ids)
