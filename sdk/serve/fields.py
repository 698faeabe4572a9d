"""Reads a request's parameters. One that would not be honoured is refused."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar

import pydantic
import pydantic_core

from rushlight.sdk.serve.calls import Call
from rushlight.sdk.serve.replies import ApiError, unsupported

T = TypeVar("T")
# Reporting each wrong item of a long list would take long.
Items = Annotated[list[T], pydantic.Field(fail_fast=True)]
SomeItems = Annotated[list[T], pydantic.Field(fail_fast=True, min_length=1)]


class Fields(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    """A JSON object, in which null counts as absent."""

    # Parameters of the protocol that are not honoured, each with the values that ask for nothing.
    neutral: ClassVar[Mapping[str, list[object]]] = {}

    @classmethod
    def of(cls, call: Call) -> Self:
        call.expect("application/json")
        try:
            given = pydantic_core.from_json(call.body, allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            raise ApiError(400, f"the body is not valid JSON: {error}") from None
        return cls.checked(given)

    @classmethod
    def checked(cls, given: object) -> Self:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            # Each member of a union has an error, and the one that was meant got furthest.
            cause = max(error.errors(include_input=False, include_url=False), key=lambda each: len(each["loc"]))
            param = _path(cause["loc"])
            problem = "expected a JSON object" if cause["type"] == "model_type" else cause["msg"]
            raise ApiError(400, f"{param or 'the body'}: {problem}", param=param or None) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _only_what_is_honoured(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for name, value in given.items():
            if name not in known and value is not None and value not in (neutral := cls.neutral.get(name, [])):
                only = f"only {pydantic_core.to_json(neutral[0]).decode()} is" if neutral else "this parameter is not"
                raise unsupported(name[:80], f"{only} supported")
        return {name: value for name, value in given.items() if name in known and value is not None}


def _path(location: Iterable[int | str]) -> str:
    """Without pydantic's names for the members of a union, which are those of types."""
    parts = (part for part in location if isinstance(part, int) or re.fullmatch("(?!str$)[a-z_]+", part))
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)[1:]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


# Takes a lone string for a list of one.
LONE = pydantic.BeforeValidator(_listed)
