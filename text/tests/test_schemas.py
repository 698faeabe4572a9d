import json
import math
from typing import Annotated, Literal

import pydantic
import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers

from rushlight import RunError, text
from rushlight.text.guides import StopGuide
from rushlight.text.tests import puppets, tiny_tokenizers


class Leg(pydantic.BaseModel, extra="forbid", strict=True):
    side: Literal["left", "right é"]
    toes: Annotated[int, pydantic.Field(ge=-3, le=120)]


class Pet(pydantic.BaseModel, extra="forbid", strict=True):
    name: Annotated[str, pydantic.Field(max_length=6)]
    code: Annotated[str, pydantic.Field(pattern="^[a-c]{2} [0-9]$")]
    legs: Annotated[list[Leg], pydantic.Field(min_length=1, max_length=2)]
    tame: bool | None


def with_byte_fallback():
    pieces = ["▁", "▁a", "a", '▁"', '"', *(f"<0x{i:02X}>" for i in range(256))]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>")


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizers.make("byte level")


@pytest.fixture(scope="module")
def model(tokenizer):
    return text.load(puppets.program(tokenizer))


def finished(generation):
    list(generation)
    return generation


@pytest.mark.parametrize("family", [*tiny_tokenizers.FAMILIES, "byte fallback"])
def test_every_answer_of_a_model_that_babbles_is_valid(family):
    tokenizer = with_byte_fallback() if family == "byte fallback" else tiny_tokenizers.make(family)
    assert len(tokenizer) < puppets.WIDTH
    model = text.load(puppets.program(tokenizer))
    answers = [model.generate("a", json_schema=Pet, temperature=2, top_p=1, seed=seed) for seed in range(30)]
    assert {finished(answer).finish_reason for answer in answers} == {"stop"}
    assert len({Pet.model_validate_json(answer.text).model_dump_json() for answer in answers}) > 20


@pytest.mark.parametrize("family", ["normalizing", "byte fallback"])
def test_fixed_text_is_spelled_exactly_and_with_no_control_token(family):
    tokenizer = with_byte_fallback() if family == "byte fallback" else tiny_tokenizers.make(family)
    value = {"<think> hello <|end|>": "\ufb01 e\u0301  \ufffd"}
    answer = finished(text.load(puppets.program(tokenizer)).generate("a", json_schema={"const": value}, seed=0))
    assert json.loads(answer.text) == value


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("words", [("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")], ids=str)
@pytest.mark.parametrize("ends", [(2**53 + 1, 2**53 + 7), (10**18, 10**18 + 999), (2**62 + 1, 2**63 - 1)], ids=str)
def test_bounds_hold_where_floats_skip_integers(tokenizer, model, ends, words, sign):
    least, most = sorted(sign * end for end in ends)
    schema = {"type": "integer", **dict(zip(words, (least, most), strict=True))}
    for slope in 10, -10:  # The largest that is allowed, and the smallest.
        bias = {tokenizer.convert_tokens_to_ids(str(digit)): slope * digit for digit in range(10)}
        assert least < int("".join(model.generate("a", json_schema=schema, temperature=0, logit_bias=bias))) < most


def test_a_fixed_value_is_not_read_as_a_schema(model):
    value = {"minProperties": 2, "maximum": 2**53}
    assert json.loads("".join(model.generate("a", json_schema={"const": value, "default": value}))) == value


@pytest.mark.parametrize("field", ["forced_bos_token_id", "forced_eos_token_id"])
def test_a_token_that_the_model_forces_does_not_break_a_value(tokenizer, field):
    model = text.load(puppets.program(tokenizer, generation={field: tokenizer.eos_token_id}))
    answer = finished(model.generate([5], json_schema=Pet, max_tokens=5, seed=0))
    assert (answer.finish_reason, answer.text[0]) == ("max_tokens", "{")


def test_a_tokenizer_that_cannot_serve_is_named():
    tokenizer = with_byte_fallback()
    tokenizer.backend_tokenizer.decoder = decoders.WordPiece()
    with pytest.raises(RunError, match="does not work with this model's tokenizer"):
        text.load(puppets.program(tokenizer)).generate("a", json_schema={})


def test_white_space_cannot_go_on_for_ever(tokenizer, model):
    blanks = {token: 50 for token in range(len(tokenizer)) if tokenizer.decode([token]).isspace()}
    answer = finished(model.generate("a", json_schema=Leg, temperature=0, logit_bias=blanks, max_tokens=400))
    assert answer.finish_reason == "stop"
    Leg.model_validate_json(answer.text)


def test_a_guide_that_fails_ends_only_its_own_answer(model, monkeypatch):
    monkeypatch.setattr(StopGuide, "_advance", lambda *_: 1 / 0)
    doomed = model.generate("a", stop="never")
    Leg.model_validate_json(finished(model.generate("a", json_schema=Leg, seed=0)).text)
    with pytest.raises(RunError, match="division by zero"):
        list(doomed)


def test_an_answer_that_is_cut_says_so(model):
    answer = finished(model.generate("a", json_schema=Pet, max_tokens=5, seed=0))
    assert (answer.finish_reason, answer.text[0]) == ("max_tokens", "{")


def test_no_stop_of_the_model_ends_a_value_early(tokenizer):
    letter = tokenizer.convert_tokens_to_ids("q")
    fields = {"stop_tokens": [letter, tokenizer.eos_token_id, puppets.WIDTH - 1], "generation": {"stop_strings": ['"']}}
    model = text.load(puppets.program(tokenizer, **fields))
    eager = dict.fromkeys(fields["stop_tokens"], 50)
    string = finished(model.generate("a", json_schema={"type": "string", "maxLength": 9}, logit_bias=eager, seed=0))
    assert isinstance(json.loads(string.text), str)
    number = finished(model.generate("a", json_schema={"type": "integer", "minimum": 100}, logit_bias=eager, seed=0))
    assert (len(number.text), number.finish_reason) == (3, "stop")


def test_a_begun_value_is_completed(model):
    def asked(begun):
        return [{"role": "user", "content": "a"}, {"role": "assistant", "content": begun}]

    begun = '{"side": "ri'
    answer = finished(model.generate(asked(begun), json_schema=Leg, seed=0))
    assert Leg.model_validate_json(begun + answer.text).side == "right é"
    assert finished(model.generate(asked("[]"), json_schema={"type": "array"})).text == ""
    with pytest.raises(RunError, match="starts as the last message does"):
        model.generate(asked('{"toes'), json_schema=Leg)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "null"}, "x-guidance": {"lenient": True}}, '"not"'),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}], "x-guidance": {"coerce_one_of": True}}, "oneOf"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
        ({"minProperties": 2, "required": ["a", "a"]}, "minProperties"),
        ({"properties": {"default": {"enum": [1, [2**53 + 1]]}}}, "9007199254740993 is beyond"),
        ({"items": {"const": {"id": -(10**18) - 1}}}, "-1000000000000000001 is beyond"),
        ({"type": "integer", "minimum": 2**63}, "minimum leaves only numbers beyond 64 bits"),
        ({"type": "string", "format": "shoe"}, "format: shoe"),
        ({"type": "strin"}, "Invalid type: strin"),
        ({"pattern": "("}, "unclosed group"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "Unsatisfiable"),
        ({"$ref": "#/absent"}, "absent"),
        ({"$ref": "#"}, "nothing that satisfies it"),
        ({"maximum": math.nan}, "can't be written as JSON"),
        ({"enum": {1, 2}}, "can't be written as JSON"),
        (json.loads('{"items":' * 200 + "{}" + "}" * 200), "recursion limit"),
        ("{}", "a dict or a pydantic class, got str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_schema_is_named_and_leaves_others_running(model, schema, message):
    other = model.generate("a", json_schema=Leg, seed=0)
    next(other)
    with pytest.raises(RunError, match=message):
        model.generate("a", json_schema=schema)
    Leg.model_validate_json(finished(other).text)


def test_a_schema_that_fails_midway_ends_only_its_own_answer(tokenizer, model):
    banned = {tokenizer.convert_tokens_to_ids("}"): -math.inf}
    doomed, other = (model.generate("a", json_schema=Leg, seed=0, logit_bias=bias) for bias in (banned, None))
    Leg.model_validate_json(finished(other).text)
    with pytest.raises(RunError, match="rule out every token"):
        list(doomed)


@pytest.mark.parametrize("options", [{"stop": "a"}, {"tools": [{"name": "a"}]}], ids=str)
def test_what_could_break_the_value_is_refused(model, options):
    with pytest.raises(RunError, match=f"can't go with {next(iter(options))}"):
        model.generate("a", json_schema={}, **options)
