"""Renders a chat template as transformers does. It comes from the file, so it runs in a sandbox."""

import dataclasses
import datetime
import functools
import json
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


@functools.lru_cache(maxsize=4)
def _compiled(source: str) -> Callable[[Mapping[str, Any]], str]:
    sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag])
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = refuse
    sandbox.globals["strftime_now"] = lambda layout: datetime.datetime.now().strftime(layout)
    return sandbox.limited_template(source)


def _plain(value: Any) -> Any:
    """Nothing but JSON's types, so that every string can be found and no object's method can be called."""
    if isinstance(value, str):
        return str.__str__(value)  # An enum's value, and not its name.
    if isinstance(value, np.generic):
        return _plain(value.item())
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return _plain(value.model_dump()) if hasattr(value, "model_dump") else f"<{type(value).__name__}>"


def as_message(item: object) -> dict[str, Any]:
    """What a template sees of a dict, a dataclass or a pydantic model. A field that is None counts as absent."""
    fields = _plain(item)
    if not isinstance(fields, dict) or fields.get("role") is None:
        raise RunError("expected each item of the prompt to be a token id, or each a dict of role and content")
    message = {key: value for key, value in fields.items() if value is not None}
    if "content" not in fields and fields["role"] != "assistant":  # Which may only call tools.
        raise RunError(f"expected a message to have content, got the keys {list(fields)}")
    if reasoning := [message[key] for key in _REASONING if key in message]:
        return {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    return message


def literals(record: Record) -> list[str]:
    """The text and the strings in the template, without its code."""
    return [text for _, kind, text in Environment().lex(record.chat_template) if kind in ("data", "string")]


def render(record: Record, messages: Messages) -> str:
    """The conversation, up to where the assistant's answer starts."""
    variables = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compiled(record.chat_template)(record.special_tokens | variables)
    except Exception as error:  # A template is a program, and can raise anything.
        raise RunError(f"the model's chat template fails: {error}") from None
