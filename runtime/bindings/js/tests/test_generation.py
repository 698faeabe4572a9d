"""Answers are Python's, token for token and piece for piece."""

import functools
import re

import pytest

from rushlight import LoadError, RunError, text
from rushlight.text.tests import puppets, tiny_tokenizers
from rushlight.tools.tests.checkout import CHECKOUT

GOLDEN = CHECKOUT / "test_models/golden/0.6.0"
TOKENIZER = tiny_tokenizers.make("byte level")


@functools.cache
def saying(answer):
    ids = text.load(puppets.program(TOKENIZER)).tokenize("Hi")
    return puppets.program(TOKENIZER, (ids, TOKENIZER.encode(answer)))


def assert_same_answer(host, file, prompt, **options):
    camel = {re.sub("_(.)", lambda found: found[1].upper(), name): value for name, value in options.items()}
    ours, theirs = host.load(file, "text").generate(prompt, **camel), text.load(file).generate(prompt, **options)
    assert ours["pieces"] == list(theirs)
    assert (ours["promptIds"], ours["tokenIds"]) == (theirs.prompt_ids, theirs.token_ids)
    assert (ours["text"], ours["finishReason"]) == (theirs.text, theirs.finish_reason)
    return ours, theirs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 3, "top_k": 7},
        {"temperature": 2, "top_p": 0.3},
        {"min_p": 0.8, "speculate": False},
        {"temperature": 0, "repetition_penalty": 3},
        {"temperature": 0, "presence_penalty": -3},
        {"temperature": 0, "frequency_penalty": -0.2, "logit_bias": {70: 2.5, 71: 3}},
    ],
    ids=str,
)
def test_sampling(host, options):
    assert_same_answer(host, puppets.program(TOKENIZER), "Hi", seed=7, max_tokens=30, **options)


@pytest.mark.parametrize("stop", [[], "界 the", ["absent", "é"], "the endless", TOKENIZER.encode("!")], ids=str)
def test_pieces_are_whole_characters_and_end_at_a_stop(host, stop):
    ours, _ = assert_same_answer(host, saying("café 世界 the 🌍! the end"), "Hi", temperature=0, stop=stop)
    assert ours["finishReason"] == "stop"
    assert ours["text"].startswith("caf")


@pytest.mark.parametrize("family", ["space first", "unigram"])
def test_a_text_or_an_answer_is_continued(node, family):
    tokenizer, begun = tiny_tokenizers.make(family), [{"role": "assistant", "content": "the"}]
    assert_same_answer(node, puppets.program(tokenizer, chat_template=""), "the end", seed=1, max_tokens=40)
    assert_same_answer(node, puppets.program(tokenizer), begun, seed=1, max_tokens=40)


def test_logprobs_and_the_end_of_the_context(node):
    ours, theirs = assert_same_answer(node, puppets.program(TOKENIZER, context=9), [5, 6], temperature=0, logprobs=2)
    assert ours["finishReason"] == "context"
    for own, other in zip(ours["logprobs"], theirs.logprobs, strict=True):
        assert (own["tokenId"], own["logprob"]) == (other.token_id, pytest.approx(other.logprob, abs=1e-5))
        assert dict(own["likeliest"]) == pytest.approx(other.likeliest, abs=1e-5)


def test_answers_go_side_by_side_share_the_cache_and_close(host):
    model = host.load((GOLDEN / "chat.pte").read_bytes(), "text")
    call = """(model) => Promise.all(["Hi", "Hello", "Hi"].map(async (prompt, index) => {
        const generation = model.generate(prompt, { temperature: 0, maxTokens: 8 });
        for await (const _ of generation) if (index === 2) break;
        return generation;
    }))"""
    first, second, closed = host(call, model)
    alone = [model.generate(prompt, temperature=0, maxTokens=8) for prompt in ("Hi", "Hello")]
    assert [first["tokenIds"], second["tokenIds"]] == [each["tokenIds"] for each in alone]
    assert (closed["finishReason"], closed["tokenIds"]) == ("closed", first["tokenIds"][:1])
    assert alone[0]["reusedTokens"] > 0


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("Hi", {"jsonSchema": {}}, 'there is no option "jsonSchema"'),
        ("Hi", {"tools": []}, 'there is no option "tools"'),
        ("Hi", {"temperature": -1}, "expected temperature to be 0 or more, got -1"),
        ("Hi", {"topP": 2}, "top_p"),
        ("Hi", {"maxTokens": 1.5}, "expected maxTokens to be a whole number"),
        ("Hi", {"logitBias": {"the": 1}}, "each key of logitBias"),
        ("Hi", {"stop": [""]}, "a token id or some text"),
        ("Hi", {"stop": "a<|start|>"}, "is a special token"),
        ("Hi", {"templateVariables": {"messages": []}}, "can't set messages"),
        ("\ud800", {}, "valid text"),
        ([], {}, "empty"),
        ([1, -1], {}, "each token id"),
        ([1] * 5000, {}, "5000 tokens"),
        ([{"role": "user", "text": "Hi"}], {}, "to have content"),
        (["Hi"], {}, "each an object of role and content"),
        (None, {}, "text, messages or token ids, got null"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_request_is_explained(node, prompt, options, message):
    model = node.load(saying("the end"), "text")
    with pytest.raises(RunError, match=message):
        model.generate(prompt, **options)
    assert model.generate("Hi", temperature=0)["text"] == "the end"


def test_another_kind_of_file_is_refused(node):
    with pytest.raises(LoadError, match=r"language model"):
        node.load((GOLDEN / "images.pte").read_bytes(), "text")
