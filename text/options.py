"""Gives the arguments of `generate` the types that the engine takes. It checks their ranges itself."""

import sys
from collections.abc import Mapping
from numbers import Real
from typing import Any

from rushlight.errors import RunError
from rushlight.text.settings import is_count
from rushlight.text.tokens import MOST_TOKENS, has_items


def _count(name: str, value: Any) -> int:
    if not is_count(value):
        raise RunError(f"expected {name} to be a whole number of 0 or more, got {value!r}")
    return int(value)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or (isinstance(value, int) and value.bit_length() > 1000):
        raise RunError(f"expected {name} to be a number, got {type(value).__name__}")
    return float(value)


def counts(**given: Any) -> dict[str, Any]:
    return {name: min(_count(name, value), sys.maxsize) for name, value in given.items() if value is not None}


def numbers(**given: Any) -> dict[str, Any]:
    return {name: _number(name, value) for name, value in given.items() if value is not None}


def seed(given: Any) -> dict[str, Any]:
    return {} if given is None else {"seed": _count("seed", given) % 2**64}


def logit_bias(given: Any, vocabulary: int) -> dict[str, Any]:
    """`vocabulary` is 0 if the file does not state it."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise RunError(f"expected logit_bias to map token ids to numbers, got {type(given).__name__}")
    for token in given:
        if not is_count(token) or token >= (vocabulary or MOST_TOKENS):
            raise RunError(f"logit_bias has {token!r}, which is not the id of a token")
    return {"logit_bias": [(int(token), _number("each logit_bias", bias)) for token, bias in given.items()]}


def stops(given: Any) -> list[object]:
    if has_items(given) and not isinstance(given, str | bytes):
        return list(given)
    return [] if given is None else [given]
