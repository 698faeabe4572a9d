"""How a model asks to be sampled. The names and meanings are those of transformers' `generation_config.json`.

Export checks and stores them. The engine reads them from the file, in runtime/generation/description.cpp.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rushlight.errors import RunError


def _is_number(value: Any) -> bool:
    return isinstance(value, float | Real)


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def _list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and all(map(is_item, value))


def _is_phrase(value: Any) -> bool:
    return _list_of(is_count)(value) and len(value) > 0


def _is_bias(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and _is_phrase(value[0]) and _is_number(value[1])


def _setting(default: Any, expected: str, is_valid: Callable[[Any], bool]) -> Any:
    return dataclasses.field(default=default, metadata={"expected": expected, "is_valid": is_valid})


def _count() -> Any:
    return _setting(None, "a whole number of 0 or more", lambda x: x is None or is_count(x))


@dataclass(frozen=True)
class Settings:
    temperature: float = _setting(0.7, "0 or more", lambda x: _is_number(x) and 0 <= x < math.inf)
    top_k: int | None = _count()
    top_p: float = _setting(0.95, "above 0 and at most 1", lambda x: _is_number(x) and 0 < x <= 1)
    min_p: float = _setting(0, "from 0 to 1", lambda x: _is_number(x) and 0 <= x <= 1)
    repetition_penalty: float = _setting(1, "above 0", lambda x: _is_number(x) and 0 < x < math.inf)
    no_repeat_ngram_size: int | None = _count()
    sequence_bias: Sequence[tuple[list[int], float]] = _setting((), "pairs of ids and a bias", _list_of(_is_bias))
    bad_words_ids: Sequence[list[int]] = _setting((), "lists of token ids", _list_of(_is_phrase))
    suppress_tokens: Sequence[int] = _setting((), "token ids", _list_of(is_count))
    begin_suppress_tokens: Sequence[int] = _setting((), "token ids", _list_of(is_count))
    min_length: int | None = _count()
    min_new_tokens: int | None = _count()
    max_length: int | None = _count()
    max_new_tokens: int | None = _count()
    forced_bos_token_id: int | None = _count()
    forced_eos_token_id: int | Sequence[int] | None = _setting(
        None, "a token id, or several", lambda x: x is None or is_count(x) or _is_phrase(x)
    )
    stop_strings: Sequence[str] = _setting((), "strings", _list_of(lambda x: isinstance(x, str) and x != ""))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata["is_valid"](value := getattr(self, field.name)):
                raise RunError(f"expected {field.name} to be {field.metadata['expected']}, got {value!r}")


def is_valid(name: str, value: Any) -> bool:
    """Whether there is such a setting, and it can have this value."""
    return any(field.name == name and field.metadata["is_valid"](value) for field in dataclasses.fields(Settings))
