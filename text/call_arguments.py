"""The ways in which models write a call's arguments.

Each reader takes a text, where the arguments start in it, and their schemas by name. It gives their values and where
they end, or raises ValueError.
"""

import ast
import contextlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Reader = Callable[[str, int, Mapping[str, Any]], tuple[Any, int]]

_DECODER = json.JSONDecoder(strict=False)  # Models put real line breaks into strings.
_PYTHON_STRING = r"'''.*?'''|\"\"\".*?\"\"\"|'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\""
_JSON_WORDS = {"true": True, "false": False, "null": None}


def read_json(text: str, start: int, schemas: Mapping[str, Any]) -> tuple[Any, int]:
    return _DECODER.raw_decode(text, start)


def read_python(text: str, start: int, schemas: Mapping[str, Any]) -> tuple[Any, int]:
    """As in `(city="Oslo", days=2)`."""
    end = _end_of_brackets(text, start, _PYTHON_STRING)
    # A line break within a string becomes its escape.
    source = re.sub(_PYTHON_STRING, lambda string: string[0].replace("\n", r"\n"), text[start:end], flags=re.DOTALL)
    call = _parse_python("f" + source)
    if not isinstance(call, ast.Call) or call.args or not all(keyword.arg for keyword in call.keywords):
        raise ValueError("an argument has no name")
    return {keyword.arg: _literal(keyword.value) for keyword in call.keywords}, end


@dataclass(frozen=True)
class QuotedReader:
    """As in `{city:QOsloQ,days:2}`, where Q is a token that stands for a quotation mark."""

    quote: str

    def __call__(self, text: str, start: int, schemas: Mapping[str, Any]) -> tuple[Any, int]:
        string = f"{re.escape(self.quote)}(.*?){re.escape(self.quote)}"
        end = _end_of_brackets(text, start, string)
        string_or_key = re.compile(string + r"|(?<=[{,])\s*([\w$@.-][\w$@. -]*?)\s*(?=:)", re.DOTALL)
        source = string_or_key.sub(lambda found: repr(found[2] or found[1]), text[start:end])
        return _literal(_parse_python(source)), end


@dataclass(frozen=True)
class TaggedReader:
    """As in `<parameter=city>Oslo</parameter>`. Only a value's schema tells a string from a number."""

    argument: re.Pattern[str]  # Its groups are the name and the value.

    def __call__(self, text: str, start: int, schemas: Mapping[str, Any]) -> tuple[Any, int]:
        values = {}
        while found := self.argument.match(text, start):
            values[found[1]], start = _typed(found[2], _types_of(schemas.get(found[1]))), found.end()
        return values, start


def _end_of_brackets(text: str, start: int, string: str) -> int:
    depth = 0
    if text.startswith(("(", "{"), start):
        for found in re.compile(string + r"|[][(){}]", re.DOTALL).finditer(text, start):
            depth += (found[0] in "([{") - (found[0] in ")]}")
            if depth == 0:
                return found.end()
    raise ValueError("the arguments have no end")


def _parse_python(source: str) -> ast.expr:
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError) as error:
        raise ValueError(error) from None


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _literal(node: ast.expr) -> Any:
    try:
        return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(node))))
    except TypeError as error:  # A set, say.
        raise ValueError(error) from None


def _types_of(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    types = [*stated] if isinstance(stated := schema.get("type"), list) else [stated]
    for key in "anyOf", "oneOf", "enum":
        for choice in schema[key] if isinstance(schema.get(key), list) else []:
            types += ["string"] if isinstance(choice, str) else _types_of(choice)
    return types + ["null"] * (schema.get("nullable") is True)


def _typed(text: str, types: list[Any]) -> Any:
    if "string" in types:
        return None if "null" in types and text in ("null", "None") else text
    with contextlib.suppress(ValueError):
        return _DECODER.decode(text)
    with contextlib.suppress(ValueError):  # Some templates print values as Python does.
        return _literal(_parse_python(text.strip()))
    return text
