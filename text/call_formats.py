"""How a model writes tool calls.

A run of calls is an opening, calls with a separator between them, and a closing. A call is either one JSON object, or
a name, some fixed text and the arguments.

Some of that text is special tokens, which an answer's text leaves out. Here each is a marker: a lone surrogate, which
no other token can spell.
"""

import contextlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.errors import RunError
from rushlight.text import template
from rushlight.text.call_arguments import Reader, read_json

Call = tuple[str, dict[str, Any]]
Schemas = Mapping[str, Mapping[str, Any]]  # Each tool's `parameters`.

MARKER = "[\ud800-\udfff]"


def without_markers(text: str) -> str:
    return re.sub(MARKER, "", text)


@dataclass(frozen=True)
class CallFormat:
    markers: dict[int, str]  # By token id.
    triggers: tuple[str, ...]  # A run of calls starts with one of these.
    is_bare: bool  # Whether nothing marks calls, so that only an answer's start can be one.
    opening: re.Pattern[str]
    separator: re.Pattern[str]
    closing: re.Pattern[str]
    read_call: Callable[[str, int, Schemas], tuple[Call, int]]
    spell: Callable[[Sequence[Call]], str] | None = None  # For a template that does not show calls.

    def find(self, text: str, start: int) -> int | None:
        found = re.compile("|".join(map(re.escape, self.triggers))).search(text, start)
        return found.start() if found else None

    def parse(self, text: str, start: int, schemas: Schemas) -> tuple[list[Call], int] | None:
        """The run of calls that starts there, and where it ends. None if it is malformed."""
        calls: list[Call] = []
        end, before = start, self.opening
        with contextlib.suppress(ValueError, RecursionError):
            while found := before.match(text, end):
                after_space = len(text) - len(text[found.end() :].lstrip())
                (name, arguments), after = self.read_call(text, after_space, schemas)
                if not isinstance(name, str) or name not in schemas or not isinstance(arguments, dict):
                    break
                json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()  # Fails on a marker too.
                calls.append((name, arguments))
                end, before = after, self.separator
        found = self.closing.match(text, end)
        return (calls, found.end()) if calls and found else None

    def with_calls_shown(self, message: dict[str, Any]) -> dict[str, Any]:
        """Where the template would drop a message's calls, they join its content."""
        if not self.spell or not message.get("tool_calls"):
            return message
        try:
            functions = [call.get("function", call) for call in message["tool_calls"]]
            calls = self.spell([(function["name"], function["arguments"]) for function in functions])
        except (AttributeError, KeyError, TypeError):
            raise RunError("expected each of a message's tool_calls to have a name and a dict of arguments") from None
        return message | {"content": "\n".join(filter(None, [template.text_of(message), calls]))}


@dataclass(frozen=True)
class ObjectCall:
    name_key: str
    arguments_key: str

    def __call__(self, text: str, start: int, schemas: Schemas) -> tuple[Call, int]:
        fields, end = read_json(text, start, {})
        if not isinstance(fields, dict):
            raise ValueError("a call is no object")
        keys = self.arguments_key, "arguments", "parameters"
        if fields.keys().isdisjoint(keys) and fields.keys() - {self.name_key, "type", "id"}:
            raise ValueError("the arguments are under another key")
        arguments: Any = next((fields[key] for key in keys if key in fields), {})
        return (fields.get(self.name_key, ""), json.loads(arguments) if isinstance(arguments, str) else arguments), end


@dataclass(frozen=True)
class NamedCall:
    middle: str  # A pattern for what is between the name and the arguments.
    read_arguments: Reader

    def __call__(self, text: str, start: int, schemas: Schemas) -> tuple[Call, int]:
        names = "|".join(map(re.escape, sorted(schemas, key=len, reverse=True)))
        if not (found := re.compile(rf"({names})(?![\w.-]){self.middle}\s*").match(text, start)):
            raise ValueError("there is no such tool")
        arguments, end = self.read_arguments(text, found.end(), schemas[found[1]])
        return (found[1], arguments), end
