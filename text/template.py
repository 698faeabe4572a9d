"""Renders a chat template as transformers does. It comes from the file, so it runs in a sandbox."""

import datetime
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser

from rushlight.errors import RunError
from rushlight.text.record import Record
from rushlight.text.sandbox import Sandbox, refuse

Messages = Sequence[Mapping[str, str]]


class _GenerationTag(Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@functools.lru_cache(maxsize=4)
def _compiled(source: str) -> Callable[[Mapping[str, Any]], str]:
    sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag])
    # Jinja's own would escape HTML.
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals["raise_exception"] = refuse
    sandbox.globals["strftime_now"] = lambda layout: datetime.datetime.now().strftime(layout)
    return sandbox.limited_template(source)


def render(record: Record, messages: Messages) -> str:
    """The conversation, up to where the assistant's answer starts."""
    variables = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compiled(record.chat_template)(record.special_tokens | variables)
    except Exception as error:  # A template is a program, and can raise anything.
        raise RunError(f"the model's chat template fails: {error}") from None
