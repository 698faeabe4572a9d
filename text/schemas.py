"""Holds an answer to a JSON schema, with llguidance."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from rushlight.errors import RunError
from rushlight.text.guides import Guide
from rushlight.text.tokens import Vocabulary

_MOST_TOKENS = 2**22  # A file states the ids, and memory follows the largest.
_EXACT = 2**53  # llguidance reads a schema's numbers as floats.
_INWARDS = {"minimum": 1, "exclusiveMinimum": 1, "maximum": -1, "exclusiveMaximum": -1}
_SCHEMAS_BY_NAME = "properties", "patternProperties", "$defs", "definitions"
_JSON_OPTIONS: Any = {
    "whitespace_flexible": True,
    "whitespace_pattern": r" |\r?\n[ \t]{0,32}",  # Without a bound, a model can write it for ever.
    "item_separator": ",",
    "key_separator": ":",
    # A schema's own "x-guidance" could otherwise let invalid answers through.
    "lenient": False,
    "coerce_one_of": False,
}


class _SchemaGuide(Guide):
    restricts = True

    def __init__(self, matcher: Any, ends: Collection[int], own_end: int) -> None:
        self._first, self._ends, self._own_end = matcher, ends, own_end
        super().__init__()

    def allowed(self) -> bytes:
        mask = bytearray(self._matcher.compute_bitmask())
        _check(self._matcher, "json_schema can't be followed any further")
        is_complete = self._matcher.is_accepting()
        for token, is_allowed in (self._own_end, False), *((end, is_complete) for end in self._ends):
            byte, bit = divmod(token, 8)
            mask += bytes(max(byte + 1 - len(mask), 0))
            mask[byte] = mask[byte] & ~(1 << bit) | is_allowed << bit
        return bytes(mask)

    def _restart(self) -> None:
        self._matcher = self._first.deep_copy()

    def _advance(self, token: int) -> bool:
        self._matcher.consume_token(token)
        _check(self._matcher, "json_schema can't be followed any further")
        return bool(self._matcher.is_stopped())


def _check(matcher: Any, problem: str) -> None:
    if matcher.is_error():
        cause = matcher.get_error().partition("\n<")[0].partition(" Enable '")[0]
        if cause.startswith(("NoExtension", "Parser Error: token")):
            cause = "the model's tokens can spell nothing that satisfies it"
        raise RunError(f"{problem}: {cause}")


class Schemas:
    """Makes guides for JSON schemas. It reads the whole vocabulary, which can take seconds, so a model keeps it."""

    def __init__(self, vocabulary: Vocabulary, ends: Collection[int]) -> None:
        import llguidance

        self._own_end = vocabulary.size  # llguidance needs an end token, and a model need not have one.
        if self._own_end > _MOST_TOKENS:
            raise RunError(f"json_schema does not work with this model's tokenizer: it has the id {self._own_end - 1}")
        spec = _spec_for_llguidance(vocabulary, self._own_end)
        self._ends = [token for token in ends if 0 <= token < _MOST_TOKENS]
        slices = llguidance.LLTokenizer.json_slices()
        try:
            self._tokenizer = llguidance.LLTokenizer(json.dumps(spec), eos_token=self._own_end, slices=slices)
        except ValueError as error:
            raise RunError(f"json_schema does not work with this model's tokenizer: {error}") from None

    def guide(self, schema: object, begun: str) -> Guide:
        """`begun` is the part of the value that is in the prompt."""
        import llguidance

        try:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(_as_json(schema), overrides=_JSON_OPTIONS)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise RunError(f"json_schema can't be written as JSON: {error}") from None
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        _check(matcher, "json_schema can't be enforced")
        if warnings := matcher.get_grammar_warnings():
            raise RunError(f"json_schema can't be enforced: {warnings[0]}")
        if begun.strip() and not matcher.consume_tokens(self._tokenizer.greedy_tokenize(begun.lstrip())):
            raise RunError(f"nothing that satisfies json_schema starts as the last message does: {begun!r:.80}")
        matcher.compute_bitmask()
        _check(matcher, "json_schema can't be enforced")
        return _SchemaGuide(matcher, self._ends, self._own_end)


def _spec_for_llguidance(vocabulary: Vocabulary, end: int) -> dict[str, Any]:
    """It tokenizes the text that a schema fixes, and must get ordinary tokens that spell exactly that."""
    markup = [name for name in vocabulary.added if name in vocabulary.special or re.fullmatch(r"<(?!0x..>).*>", name)]
    spec, names = vocabulary.spec_with_secret_names(markup)
    secret = set(names.values())
    for added in spec["added_tokens"]:
        added["special"] = added["content"] in secret
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    spec["added_tokens"].append({"id": end, "content": "<\0end\0>", "special": True, **flags})
    normalizer = spec.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    # Of normalizing, only the sign for a space is kept.
    kept = [step for step in steps if step.get("type") == "Replace" and step.get("pattern") == {"String": " "}]
    spec["normalizer"] = {"type": "Sequence", "normalizers": kept}
    if (decoder := spec.get("decoder") or {}).get("type") == "Metaspace":  # It knows that only by these steps.
        spaces = {"type": "Replace", "pattern": {"String": decoder["replacement"]}, "content": " "}
        spec["decoder"] = {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}]}
    return spec | {"truncation": None, "padding": None}


def _as_json(schema: Any) -> str:
    if hasattr(schema, "model_json_schema"):
        try:
            schema = schema.model_json_schema()
        except Exception as error:
            raise RunError(f"the class that was given as json_schema has no schema: {error}") from None
    if not isinstance(schema, Mapping):
        raise RunError(f"expected json_schema to be a dict or a pydantic class, got {type(schema).__name__}")
    return json.dumps(_made_exact(json.loads(json.dumps(dict(schema), allow_nan=False))))


def _made_exact(schema: Any) -> Any:
    """Refuses or narrows what llguidance would accept and then enforce wrongly."""
    if isinstance(schema, list):
        return list(map(_made_exact, schema))
    if not isinstance(schema, dict):
        return schema
    least, required = schema.get("minProperties"), schema.get("required")
    names = set(map(str, required)) if isinstance(required, list) else set()
    if isinstance(least, int | float) and least > max(len(names), 1):
        raise RunError("json_schema can't be enforced: minProperties could be met by writing one key twice")
    exact = {}
    for word, value in schema.items():
        if word in ("const", "enum"):
            json.loads(json.dumps(value), parse_int=_refuse_rounded)
            exact[word] = value
        elif word in _INWARDS and isinstance(value, int | float):
            exact[word] = _exact_bound(word, value)
        elif word in _SCHEMAS_BY_NAME and isinstance(value, dict):
            exact[word] = {name: _made_exact(each) for name, each in value.items()}
        else:
            exact[word] = value if word in ("default", "examples") else _made_exact(value)
    return exact


def _refuse_rounded(digits: str) -> None:
    if abs(int(digits)) > _EXACT:
        raise RunError(f"json_schema can't be enforced: {digits:.40} is beyond 2**53, so give it as a string")


def _exact_bound(word: str, bound: float) -> float:
    """A large one moves to the next float within it."""
    if abs(bound) < _EXACT:
        return bound
    if bound * _INWARDS[word] >= 2**63 - 1024:
        raise RunError(f"json_schema can't be enforced: its {word} leaves only numbers beyond 64 bits")
    return int(math.nextafter(bound, _INWARDS[word] * math.inf))  # A float's digits would be read less exactly.
