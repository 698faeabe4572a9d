"""The ways in which models write a call's arguments.

Each reader takes a text, where the arguments start in it, and the tool's `parameters`. It gives their values and
where they end, or raises ValueError.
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


def read_json(text: str, start: int, parameters: Mapping[str, Any]) -> tuple[Any, int]:
    return _DECODER.raw_decode(text, start)


def read_python(text: str, start: int, parameters: Mapping[str, Any]) -> tuple[Any, int]:
    """As in `(city="Oslo", days=2)`."""
    end = _end_of_brackets(text, start, _PYTHON_STRING)
    if text[start] + text[end - 1] != "()":
        raise ValueError("the arguments are not in parentheses")

    def in_a_dict(found: re.Match[str]) -> str:
        """A name may be one that Python refuses, such as `from`. A line break within a string becomes its escape."""
        return f"{found[1]!r}:" if found[1] else found[0].replace("\n", r"\n").replace("\r", r"\r")

    string_or_name = re.compile(_PYTHON_STRING + r"|(?<![^\s,])([\w$@.-]+)\s*=", re.DOTALL)
    return _literal("{" + string_or_name.sub(in_a_dict, text[start + 1 : end - 1]) + "}"), end


@dataclass(frozen=True)
class QuotedReader:
    """As in `{city:QOsloQ,days:2}`, where Q is a token that stands for a quotation mark."""

    quote: str

    def __call__(self, text: str, start: int, parameters: Mapping[str, Any]) -> tuple[Any, int]:
        string = f"{re.escape(self.quote)}(.*?){re.escape(self.quote)}"
        end = _end_of_brackets(text, start, string)
        string_or_key = re.compile(string + r"|(?<=[{,])\s*([\w$@.-][\w$@. -]*?)\s*(?=:)", re.DOTALL)
        source = string_or_key.sub(lambda found: repr(found[2] or found[1]), text[start:end])
        return _literal(source), end


@dataclass(frozen=True)
class TaggedReader:
    """As in `<parameter=city>Oslo</parameter>`. Only a value's schema tells a string from a number."""

    argument: re.Pattern[str]  # Its groups are the name and the value.

    def __call__(self, text: str, start: int, parameters: Mapping[str, Any]) -> tuple[Any, int]:
        values = {}
        while found := self.argument.match(text, start):
            values[found[1]], start = _typed(found[2], _types_of(found[1], parameters)), found.end()
        return values, start


def _end_of_brackets(text: str, start: int, string: str) -> int:
    depth = 0
    if text.startswith(("(", "{"), start):
        for found in re.compile(string + r"|[][(){}]", re.DOTALL).finditer(text, start):
            depth += (found[0] in "([{") - (found[0] in ")]}")
            if depth == 0:
                return found.end()
    raise ValueError("the arguments have no end")


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _literal(source: str) -> Any:
    try:
        return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(ast.parse(source, mode="eval")))))
    except (SyntaxError, MemoryError, OverflowError, TypeError) as error:  # The last for a set, say.
        raise ValueError(error) from None


def _types_of(name: str, parameters: Mapping[str, Any]) -> list[Any]:
    """The types that an argument may have."""
    types: list[Any] = []
    schemas = [parameters.get("properties", {}).get(name, parameters.get("additionalProperties"))]
    followed = set()
    while schemas:
        if not isinstance(schema := schemas.pop(), dict):
            continue
        types += _listed(schema.get("type")) + ["null"] * (schema.get("nullable") is True)
        values = [*_listed(schema.get("enum")), schema.get("const")]
        types += ["string"] * any(isinstance(value, str) for value in values)
        schemas += [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))]
        if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
            followed.add(reference)
            schemas.append(_referred(reference, parameters))
    return types


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _referred(reference: str, schema: Any) -> Any:
    for key in reference.split("/")[1:]:
        schema = schema.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(schema, dict) else None
    return schema


def _typed(text: str, types: list[Any]) -> Any:
    if "string" in types:
        return None if "null" in types and text in ("null", "None") else text
    with contextlib.suppress(ValueError):
        return _DECODER.decode(text)
    with contextlib.suppress(ValueError):  # Some templates print values as Python does.
        return _literal(text.strip())
    return text
