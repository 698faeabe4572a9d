"""Turns a conversation into token ids, in which only the template's control tokens are control tokens.

The template runs a second time, on messages, tools and variables in which each control token has lost its first
character. Those that are left in that text are the template's, and the same places in the true text are all that may
become control tokens. An earlier answer keeps its markup, such as <think>, which the model wrote as tokens.
"""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from rushlight.errors import RunError
from rushlight.text import template
from rushlight.text.record import Record
from rushlight.text.template import Chat
from rushlight.text.tokens import Vocabulary

# Templates refuse some roles, and some orders.
_SAMPLE_ROLES = ["user"], ["system", "user"], ["user", "assistant", "user"], ["user", "assistant", "tool"]


def _any_of(texts: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class _TokenSet:
    def __init__(self, tokens: Collection[str]) -> None:
        self.pattern = re.compile(_any_of(tokens))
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


class _OpenerSet(_TokenSet):
    """Also spoils each sign that could open a token, since a template that deletes text can close the gap after it."""

    def __init__(self, tokens: Collection[str], spared: Collection[str]) -> None:
        super().__init__(tokens)
        signs = {token[0] for token in tokens if re.match(r"[^\w\s]", token)}
        whole = {text for text in spared if text[:1] in signs} - self._beginnings
        self._opener = re.compile(f"(?={_any_of(signs)})(?!{_any_of(whole)})")

    def _starts(self, text: str) -> list[int]:
        return super()._starts(text) + [found.start() for found in self._opener.finditer(text)]


class ChatEncoder:
    def __init__(self, record: Record, vocabulary: Vocabulary) -> None:
        self._record, self._vocabulary = record, vocabulary

    def encode(self, chat: Chat) -> list[int]:
        text = template.render(self._record, chat)
        ids = self._vocabulary.encode(text, add_special_tokens=False)
        written = self._written_by_template(chat, text)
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

    def _written_by_template(self, chat: Chat, text: str) -> list[re.Match[str]]:
        without_openers = self._render_spoiled(chat, text, *self._openers)
        if (written := self._shared_tokens(text, without_openers)) is not None:
            return written
        # The template acts on some of those signs, so its tokens have moved and can only be counted.
        written = self._shared_tokens(text, self._render_spoiled(chat, text, self._control, self._reserved))
        if written is None:
            raise RunError(self._why_not_text(chat, text))
        if extra := Counter(token[0] for token in written) - Counter(self._control.pattern.findall(without_openers)):
            raise RunError(f"the chat template makes the control token {min(extra)} out of a message's text")
        return written

    def _render_spoiled(self, chat: Chat, text: str, others: _TokenSet, answers: _TokenSet) -> str:
        messages = [(answers if each["role"] == "assistant" else others).spoil(each) for each in chat.messages]
        spoiled = replace(chat, messages=messages, variables=others.spoil(chat.variables))
        return text if spoiled == chat else template.render(self._record, spoiled)

    def _shared_tokens(self, text: str, other: str) -> list[re.Match[str]] | None:
        """The control tokens of `other`, or None if `text` does not have them in the same places."""
        tokens = list(self._control.pattern.finditer(other))
        return tokens if len(other) == len(text) and all(text.startswith(t[0], t.start()) for t in tokens) else None

    def _why_not_text(self, chat: Chat, text: str) -> str:
        why = "can't stay text, since the chat template acts on it"
        messages = chat.messages
        for index, message in enumerate(messages):
            role = message["role"]
            tokens = self._reserved if role == "assistant" else self._control
            for token in dict.fromkeys(tokens.pattern.findall(str(message))):
                changed = [*messages[:index], _TokenSet([token]).spoil(message), *messages[index + 1 :]]
                if self._shared_tokens(text, template.render(self._record, replace(chat, messages=changed))) is None:
                    is_result = "tool" in token.lower() and role != "tool"
                    advice = 'give a tool\'s result the role "tool", without the markup' if is_result else "remove it"
                    return f"messages[{index}] ({role}) holds the control token {token}, which {why}: {advice}"
        for name, value in chat.variables.items():
            if found := self._control.pattern.search(str(value)):
                return f"the template's variable {name} holds the control token {found[0]}, which {why}: remove it"
        return f"a message holds a part of a control token that {why}"

    @functools.cached_property
    def _control_ids(self) -> dict[str, int]:
        """Special tokens, stop tokens, and the markup that the template writes, such as <tool_call>."""
        record, vocabulary = self._record, self._vocabulary
        texts = template.literals(record)
        for roles in _SAMPLE_ROLES:  # It may put tokens together, as in '<|' + role + '|>'.
            with contextlib.suppress(RunError):
                texts.append(template.render(record, Chat([{"role": role, "content": ""} for role in roles])))
        known = "\0".join(texts)

        def is_control(token: str) -> bool:
            is_markup = token in known and re.search(r"[^\w\s]", token) is not None
            return (self._is_reserved(token) or is_markup) and not vocabulary.is_letter(token)

        return {token: index for token, index in vocabulary.added.items() if token and is_control(token)}

    def _is_reserved(self, token: str) -> bool:
        """Whether it stays text even in an answer."""
        record, vocabulary = self._record, self._vocabulary
        named = token in vocabulary.special or token in record.control_tokens
        return named or vocabulary.added[token] in record.stop_tokens

    @functools.cached_property
    def _control(self) -> _TokenSet:
        return _TokenSet(self._control_ids)

    @functools.cached_property
    def _reserved(self) -> _TokenSet:
        return _TokenSet(list(filter(self._is_reserved, self._control_ids)))

    @functools.cached_property
    def _openers(self) -> tuple[_TokenSet, _TokenSet]:
        """For other messages, and for answers. Both spare the strings that the template may be looking for."""
        sought = {literal.strip("'\"") for literal in template.literals(self._record)}
        reserved = set(filter(self._is_reserved, self._control_ids))
        return _OpenerSet(self._control_ids, sought), _OpenerSet(reserved, sought.union(self._control_ids))

    @functools.cached_property
    def _renamed(self) -> tuple[Vocabulary, dict[str, str]]:
        return self._vocabulary.with_secret_names(self._control_ids)
