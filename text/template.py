"""Renders a chat template as transformers does. It comes from the file, so it runs in a sandbox."""

import datetime
import functools
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Filter, For, Node
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rushlight.errors import RunError
from rushlight.text.record import Record

Messages = Sequence[Mapping[str, str]]

# Rounds of loops, and calls. A real template takes a few dozen for each message.
_MOST_STEPS = 1_000_000
_LARGEST_FACTOR = 10_000
_STEPS = "steps so far"  # No template can spell this name.


class _GenerationTag(Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _take_step(context: Context) -> None:
    if next(context.parent[_STEPS]) > _MOST_STEPS:
        _refuse(f"it takes more than {_MOST_STEPS:,} steps")


@jinja2.pass_context
def _counted(context: Context, items: Iterable[Any]) -> list[Any]:
    taken = []
    for item in items:
        _take_step(context)
        taken.append(item)
    return taken


class _Sandbox(ImmutableSandboxedEnvironment):
    """Also ends a template that would run for ever."""

    intercepted_binops = frozenset({"*", "**"})

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _take_step(context)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if any(isinstance(side, int) and abs(side) > _LARGEST_FACTOR for side in (left, right)):
            _refuse(f"it uses {operator} with a number above {_LARGEST_FACTOR:,}")
        return super().call_binop(context, operator, left, right)


@functools.lru_cache(maxsize=4)
def _compiled(source: str) -> jinja2.Template:
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag])
    environment.filters["counted"] = _counted
    # Jinja's own would escape HTML.
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    helpers = {"raise_exception": _refuse, "strftime_now": lambda layout: datetime.datetime.now().strftime(layout)}
    tree = environment.parse(source)
    for loop in list(tree.find_all(For)):
        loop.iter = Filter(loop.iter, "counted", [], [], None, None, lineno=loop.lineno, environment=environment)
    return environment.from_string(tree, globals=helpers)


def render(record: Record, messages: Messages) -> str:
    """The conversation, up to where the assistant's answer starts."""
    variables = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compiled(record.chat_template).render(record.special_tokens | variables | {_STEPS: itertools.count()})
    except Exception as error:  # A template is a program, and can raise anything.
        raise RunError(f"the model's chat template fails: {error}") from None
