"""Renders a chat template as transformers does. It comes from the file, so it runs in a sandbox."""

import dataclasses
import datetime
import functools
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment
from jinja2.ext import Extension
from jinja2.nodes import Node, Scope
from jinja2.parser import Parser

from rushlight.errors import RunError
from rushlight.text.record import Record
from rushlight.text.sandbox import Sandbox, refuse

Messages = Sequence[Mapping[str, Any]]

# Templates know a model's reasoning by several names. The first that a message has is the one that counts.
_REASONING = "reasoning_content", "thinking", "reasoning"
_DEEPEST = 100
# Shows where a message's text ends. Its space shows whether the template trims that text.
_END_OF_BEGUN = "END_OF_THE_BEGUN_TEXT "


@dataclasses.dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]
    variables: dict[str, Any] = dataclasses.field(default_factory=dict)  # With the tools, if there are any.
    continues: bool = False  # Whether the answer goes on from the last message.


class _GenerationTag(Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> Node:
        line = next(parser.stream).lineno
        return Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _format_now(layout: str) -> str:
    if sys.platform == "win32":  # Templates write %-d for a number with no leading zero, where Windows wants %#d.
        layout = re.sub("%[%-]", lambda code: code[0].replace("-", "#"), layout)
    return datetime.datetime.now().strftime(layout)


@functools.lru_cache(maxsize=4)
def _compiled(source: str) -> Callable[[Mapping[str, Any]], str]:
    sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag])
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = refuse
    sandbox.globals["strftime_now"] = _format_now
    return sandbox.limited_template(source)


def plain(value: Any, depth: int = 0) -> Any:
    """Nothing but JSON's types, so that every string can be found and no object's method can be called."""
    if depth > _DEEPEST:
        raise RunError(f"a message, a tool or a variable holds itself, or is nested more than {_DEEPEST} deep")
    inner = functools.partial(plain, depth=depth + 1)
    if isinstance(value, str):
        return str.__str__(value)  # An enum's value, and not its name.
    if isinstance(value, np.generic):
        return inner(value.item())
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {inner(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(inner, value))
    if isinstance(value, type):
        return "<type>"
    if dataclasses.is_dataclass(value):
        return {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return inner(value.model_dump()) if hasattr(value, "model_dump") else f"<{type(value).__name__}>"


def as_variables(given: object) -> dict[str, Any]:
    variables = {} if given is None else plain(given)
    if not isinstance(variables, dict) or not all(isinstance(name, str) for name in variables):
        raise RunError(f"expected template_variables to be a dict with strings as keys, got {given!r:.80}")
    if taken := sorted(variables.keys() & {"messages", "tools", "add_generation_prompt"}):
        raise RunError(f"template_variables can't set {taken[0]}, which follows from the other arguments")
    return variables


def as_message(item: object) -> dict[str, Any]:
    """What a template sees of a dict, a dataclass or a pydantic model. A field that is None counts as absent."""
    fields = plain(item)
    if not isinstance(fields, dict) or fields.get("role") is None:
        raise RunError("expected each item of the prompt to be a token id, or each a dict of role and content")
    message = {key: value for key, value in fields.items() if value is not None}
    if "content" not in fields and fields["role"] != "assistant":  # Which may only call tools.
        raise RunError(f"expected a message to have content, got the keys {list(fields)}")
    content = item.get("content") if isinstance(item, Mapping) else getattr(item, "content", None)
    if not isinstance(content, str) and message.get("content") == f"<{type(content).__name__}>":
        raise RunError(f"expected a message's content to be text or JSON's values, got {type(content).__name__}")
    if reasoning := [message[key] for key in _REASONING if key in message]:
        return {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    return message


def literals(record: Record) -> list[str]:
    """The text and the strings in the template, without its code."""
    return [text for _, kind, text in Environment().lex(record.chat_template) if kind in ("data", "string")]


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list | tuple):
        return "".join(part["text"] for part in content if _is_text(part))
    return content if isinstance(content, str) else ""


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def render(record: Record, chat: Chat) -> str:
    """The conversation, up to where the assistant's answer starts or goes on."""
    messages = [*chat.messages[:-1], _with_end_shown(chat.messages[-1])] if chat.continues else chat.messages
    variables = {"messages": messages, "add_generation_prompt": not chat.continues, "tools": None, "documents": None}
    try:
        text = _compiled(record.chat_template)(record.special_tokens | variables | chat.variables)
    except Exception as error:  # A template is a program, and can raise anything.
        raise RunError(f"the model's chat template fails: {error}") from None
    if not chat.continues:
        return text
    if (end := text.rfind(_END_OF_BEGUN.strip())) < 0:
        raise RunError("the last message can't be continued, since the chat template leaves its text out")
    return text[:end] if text.startswith(_END_OF_BEGUN, end) else text[:end].rstrip()


def _with_end_shown(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content")
    if isinstance(content, str):
        return message | {"content": content + _END_OF_BEGUN}
    parts = list(content) if isinstance(content, list | tuple) else []
    for index in reversed(range(len(parts))):
        if _is_text(part := parts[index]):
            parts[index] = part | {"text": part["text"] + _END_OF_BEGUN}
            return message | {"content": parts}
    raise RunError("the last message has no text to continue")
