"""Reads the options of `rushlight generate` that hold JSON or pairs."""

import json
from pathlib import Path
from typing import Any

from typer import BadParameter


def json_in(given: str | None, option: str) -> Any:
    """`given` is an object or a list in JSON, or the path of a file that holds one."""
    if given is None:
        return None
    is_inline = given.lstrip().startswith(("{", "["))
    try:
        value = json.loads(given if is_inline else Path(given).read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadParameter(f"{'it' if is_inline else given} is not JSON: {error}", param_hint=option) from None
    if not isinstance(value, dict | list):
        raise BadParameter(f"{given} holds neither an object nor a list", param_hint=option)
    return value


def biases(pairs: list[str]) -> dict[int, float]:
    try:
        return {int(token): float(bias) for token, _, bias in (pair.partition("=") for pair in pairs)}
    except ValueError:
        raise BadParameter("expected a token id and a number, as in 42=-1.5", param_hint="--logit-bias") from None


def variables(pairs: list[str]) -> dict[str, Any]:
    values = {}
    for name, sign, value in (pair.partition("=") for pair in pairs):
        if not name or not sign:
            raise BadParameter("expected a name and a value, as in enable_thinking=false", param_hint="--variable")
        try:
            # The text "False" would count as true.
            values[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except (ValueError, RecursionError):
            values[name] = value
    return values
