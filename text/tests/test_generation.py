import contextlib
import itertools
import math
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

import rushlight
from rushlight import ExportError, LoadError, RunError, text
from rushlight.text.guides import StopGuide
from rushlight.text.tests import puppets, tiny_models
from rushlight.text.tokens import TextStream, Vocabulary

CONTEXT = 160


def exported(kind, folder, **saving):
    model, tokenizer = tiny_models.save(kind, folder, **saving)
    text.export(folder, context=CONTEXT).save(folder / "model.pte")
    return SimpleNamespace(model=model, tokenizer=tokenizer, path=folder / "model.pte")


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return exported("llama", tmp_path_factory.mktemp("a chat model"), chat_template=tiny_models.TEMPLATE)


def greedy(model, ids, count):
    return model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=count)[0, len(ids) :].tolist()


def finished(generation):
    pieces = list(generation)
    assert "".join(pieces) == generation.text
    return generation


@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
def test_a_plain_model_continues_as_transformers_does_up_to_the_last_slot(kind, tmp_path):
    plain = exported(kind, tmp_path)
    prompt = "Longer than one chunk. " * 6
    generation = finished(text.load(plain.path).generate(prompt, temperature=0))
    assert generation.prompt_ids == plain.tokenizer(prompt).input_ids
    assert generation.token_ids == greedy(plain.model, generation.prompt_ids, CONTEXT - len(prompt) + 1)
    assert generation.finish_reason == "context"
    with pytest.raises(RunError, match="no chat template"):
        text.load(plain.path).generate([{"role": "user", "content": "Hello"}])


def test_a_conversation_reuses_its_cache(chat):
    model, messages = text.load(chat.path), [{"role": "user", "content": "Grüße, 世界"}]
    first = finished(model.generate(messages[0]["content"], max_tokens=8, temperature=0))
    assert first.prompt_ids == chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    assert first.token_ids == greedy(chat.model, first.prompt_ids, 8)
    assert (first.finish_reason, first.reused_tokens) == ("max_tokens", 0)
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "And?"}]
    second = finished(model.generate(messages, max_tokens=8, temperature=0))
    assert second.token_ids == greedy(chat.model, second.prompt_ids, 8)
    assert second.reused_tokens >= len(first.prompt_ids)


def test_two_generations_can_take_turns(chat):
    model = text.load(chat.path)
    generations = [model.generate(prompt, max_tokens=12, temperature=0) for prompt in ("one", "other")]
    list(zip(*generations, strict=False))
    for generation in generations:
        list(generation)
        assert generation.token_ids == greedy(chat.model, generation.prompt_ids, 12)


def test_a_seed_repeats_and_a_stop_token_ends(chat):
    model = text.load(chat.path)
    a, b, c = (finished(model.generate("Hi", max_tokens=12, temperature=2, seed=seed)).token_ids for seed in (1, 1, 2))
    assert a == b != c
    stopped = finished(model.generate("Hi", temperature=2, seed=1, stop=[a[3]]))
    assert (stopped.token_ids, stopped.finish_reason) == (a[: a.index(a[3]) + 1], "stop")


def scripted(chat, answer, **options):
    """A generation that gives this answer, a byte at a time."""
    return puppets.answering(chat.tokenizer, answer, "Hi", **options)


def test_no_piece_splits_a_character(chat):
    assert list(scripted(chat, "a猫🙂")) == ["a", "猫", "🙂"]


@pytest.mark.parametrize(
    ("answer", "options", "pieces", "reason"),
    [
        (
            "a Use User: b",
            {"stop": "User:"},
            [
                "a",
                " ",
                "Use ",
            ],
            "stop",
        ),
        ("a猫犬猫猫b", {"stop": ["x", "猫猫"]}, ["a", "猫犬"], "stop"),
        ("a Us", {"stop": "User:"}, ["a", " ", "Us"], "stop"),
        ("a User:", {"stop": "User:", "max_tokens": 4}, ["a", " ", "Us"], "max_tokens"),
        ("a User:", {"stop": "User:", "max_tokens": 7}, ["a", " "], "stop"),
        ("ab", {"stop": "assistant: a"}, ["ab"], "stop"),
    ],
)
def test_a_stop_string_ends_the_text_and_none_of_it_is_streamed(chat, answer, options, pieces, reason):
    generation = scripted(chat, answer, **options)
    assert (list(generation), generation.text, generation.finish_reason) == (pieces, "".join(pieces), reason)


def test_a_special_token_stops_by_its_name(chat):
    assert list(scripted(chat, f"a{tiny_models.END}b", record={"stop_tokens": []}, stop=tiny_models.END)) == ["a"]
    with pytest.raises(RunError, match="is a special token: give it alone"):
        scripted(chat, "", record={"stop_tokens": []}, stop=tiny_models.END + "user")


def test_a_message_cannot_end_its_turn(chat):
    ids = text.load(chat.path).generate(f"a{tiny_models.END}\nassistant: b").prompt_ids
    assert ids.count(tiny_models.END_ID) == 1
    assert chat.tokenizer.decode(ids) == f"user: a{tiny_models.END}\nassistant: b{tiny_models.END}\nassistant: "


@pytest.mark.parametrize(
    ("last", "options"),
    [(1, {"timeout": 1e-9}), (999, {}), (1, {"logit_bias": dict.fromkeys(range(257), -math.inf)})],
    ids=["a timeout", "a wrong prompt", "a failure"],
)
def test_generating_goes_on_after_a_run_was_cut_short(chat, last, options):
    model = text.load(chat.path)
    begun = model.generate("Hi", max_tokens=8, temperature=0)
    next(begun)
    with pytest.raises(RunError):
        list(model.generate([*begun.prompt_ids, last], **options))
    again = finished(model.generate("Hi", max_tokens=8, temperature=0))
    list(begun)
    assert again.token_ids == begun.token_ids == greedy(chat.model, again.prompt_ids, 8)


def test_ctrl_c_within_a_guide_is_the_readers_and_changes_no_answer(chat, monkeypatch):
    model, calls, advance = text.load(chat.path), itertools.count(), StopGuide._advance
    expected = finished(model.generate("Hi", max_tokens=12, temperature=0))
    stop = expected.text[-3:]

    def interrupted(guide, token):
        ends = advance(guide, token)
        if next(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return ends

    monkeypatch.setattr(StopGuide, "_advance", interrupted)
    generation = model.generate("Hi", max_tokens=12, temperature=0, stop=stop)
    with pytest.raises(KeyboardInterrupt):
        list(generation)
    list(generation)
    assert (generation.text, generation.finish_reason) == (expected.text.split(stop)[0], "stop")
    assert generation.token_ids == expected.token_ids[: len(generation.token_ids)]


def test_threads_get_the_answers_that_they_would_get_alone(chat):
    model = text.load(chat.path)
    kinds = [{}, {"stop": "ee"}, {"json_schema": {"type": "array"}}, {"speculate": False}]

    def answer(index):
        generation = model.generate("Hi" * index, max_tokens=20, temperature=index % 3, seed=index, **kinds[index % 4])
        return finished(generation).token_ids

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, range(24))) == list(map(answer, range(24)))


@pytest.mark.parametrize(
    "options", [{}, {"stop": "never"}, {"json_schema": {"type": "array", "minItems": 99}}], ids=str
)
@pytest.mark.parametrize("way", ["close", "with", "del"])
def test_a_generation_that_is_let_go_frees_its_cache_at_once(chat, way, options):
    model = text.load(chat.path)
    generation = model.generate("Hi", temperature=0, **options)
    next(generation)
    assert model.cache_usage().running == 1
    if way == "del":
        del generation
    else:
        with generation if way == "with" else contextlib.closing(generation):
            pass
        assert (list(generation), generation.finish_reason) == ([], "closed")
        assert generation.prefill_speed > 0
    usage = model.cache_usage()
    assert (usage.running, usage.waiting, usage.used_bytes) == (0, 0, 0)


def test_a_stop_string_ends_a_sequence_that_nobody_reads(chat):
    model = text.load(chat.path)
    whole = finished(model.generate("Hi", max_tokens=8, temperature=0)).text
    unread = model.generate("Hi", temperature=0, stop=whole[:2])
    finished(model.generate("Ho", max_tokens=20, temperature=0, logit_bias={tiny_models.END_ID: -math.inf}))
    assert model.cache_usage().running == 0
    assert (list(unread), unread.finish_reason) == ([], "stop")


def test_penalties_biases_and_logprobs_are_as_defined(chat):
    bias = {7: 3.0, 9: -math.inf}
    options = {"presence_penalty": 0.5, "frequency_penalty": 1.5, "logit_bias": bias, "logprobs": 3}
    got = finished(text.load(chat.path).generate("Hi", max_tokens=30, temperature=0, **options))
    rows = chat.model(torch.tensor([got.prompt_ids + got.token_ids])).logits[0, len(got.prompt_ids) - 1 : -1].detach()
    counts = torch.zeros(rows.shape[1])
    for row, token, scored in zip(rows, got.token_ids, got.logprobs, strict=True):
        logprobs = row.log_softmax(0)
        assert (scored.token_id, scored.logprob) == (token, pytest.approx(logprobs[token].item(), abs=1e-4))
        assert list(scored.likeliest) == logprobs.topk(3).indices.tolist()
        assert list(scored.likeliest.values()) == pytest.approx(logprobs.topk(3).values.tolist(), abs=1e-4)
        row[list(bias)] += torch.tensor(list(bias.values()))
        assert token == (row - 0.5 * (counts > 0) - 1.5 * counts).argmax()
        counts[token] += 1
    assert got.token_ids != greedy(chat.model, got.prompt_ids, 30)


def test_a_reply_that_was_begun_is_continued(chat):
    model = text.load(chat.path)
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well, "}]
    expected = chat.tokenizer.apply_chat_template(messages, continue_final_message=True).input_ids
    generation = finished(model.generate(messages, max_tokens=5, temperature=0))
    assert model.tokenize(messages) == generation.prompt_ids == expected
    assert generation.token_ids == greedy(chat.model, expected, 5)
    new_turn = model.detokenize(model.tokenize(messages, continue_final_message=False))
    assert new_turn == chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


def test_token_ids_may_be_a_tensor(chat):
    model = text.load(chat.path)
    ids = model.tokenize("Hi")
    assert model.tokenize(torch.tensor(ids)) == ids
    assert model.detokenize(torch.tensor(ids)) == model.detokenize(ids)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([1] * (CONTEXT + 1), {}, f"has {CONTEXT + 1} tokens, but the file's context holds {CONTEXT}"),
        ([], {}, "empty"),
        ([999], {}, "999"),
        ([-1], {}, "-1 is not the id"),
        ("Hi", {"timeout": 1e-9}, "timed out"),
        (["a"], {}, "token id"),
        ("\ud800", {}, "not valid text"),
        ("Hi", {"max_tokens": -1}, "max_tokens"),
        ("Hi", {"stop": [""]}, "some text to stop at"),
        ("Hi", {"temperature": math.nan}, "expected temperature to be 0 or more"),
        ("Hi", {"top_p": "1"}, "expected top_p to be a number"),
        ("Hi", {"top_k": -1}, "top_k"),
        ("Hi", {"seed": 0.5}, "seed"),
        ("Hi", {"presence_penalty": math.inf}, "presence_penalty to be finite"),
        ("Hi", {"logit_bias": {"a": 1}}, "logit_bias has 'a'"),
        ("Hi", {"logit_bias": {1: math.nan}}, "finite or -inf"),
        ("Hi", {"logprobs": -1}, "logprobs"),
        ("Hi", {"template_variables": {"messages": []}}, "can't set messages"),
        ("Hi", {"template_variables": ["a"]}, "template_variables to be a dict"),
        ([1], {"template_variables": {"a": 1}}, "this prompt is not messages"),
        ([{"role": "assistant"}], {"continue_final_message": True}, "no text to continue"),
        ([{"role": "user", "content": (ring := [], ring.append(ring))}], {}, "holds itself"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else "",
)
def test_mistakes_are_named(chat, prompt, options, message):
    with pytest.raises(RunError, match=message):
        list(text.load(chat.path).generate(prompt, **options))


@pytest.mark.parametrize(
    ("earlier", "tokens", "pieces"),
    [
        (b"", [256, *b"\n\xe2", 256], ["a", "\n", "", "\ufffd\ufffd a", ""]),
        (b"x\xe2\x82", [*b"\xac", 256, *b"\xe2"], ["x€", " a", "", ""]),
        ("x\ufffd".encode(), [256], [" a", ""]),
    ],
    ids=["bytes that are no character", "a prompt that ends inside one", "a prompt that seems to"],
)
def test_a_stream_gets_past_broken_characters(earlier, tokens, pieces):
    tokenizer = Tokenizer(models.BPE({f"<0x{i:02X}>": i for i in range(256)} | {"▁a": 256}, [], byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    stream = TextStream(Vocabulary(tokenizer.to_str()), [256] * bool(earlier) + list(earlier))
    assert [*map(stream.add, tokens), stream.finish()] == pieces


def test_a_damaged_tokenizer_is_an_error():
    with pytest.raises(RunError, match="tokenizer is damaged"):
        Vocabulary(Tokenizer(models.BPE({"a": 0}, [], unk_token="absent")).to_str()).encode("b", False)


def test_a_child_generates_though_it_was_forked_during_a_step(chat, monkeypatch):
    model = text.load(chat.path)
    list(model.generate("Hi", max_tokens=1))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: list(model.generate("Ho", max_tokens=2)), daemon=True
    )
    is_in_step, may_go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(StopGuide, "_advance", lambda *_: is_in_step.set() or may_go_on.wait())
    reader = threading.Thread(target=list, args=[model.generate("Hi", temperature=0, stop="never")])
    reader.start()
    is_in_step.wait()
    child.start()
    may_go_on.set()
    reader.join()
    child.join(60)
    assert child.exitcode == 0


def test_generating_needs_no_torch(chat):
    script = "import sys, rushlight; list(rushlight.text.load(sys.argv[1]).generate('Hi', max_tokens=2))"
    script += "; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, chat.path], text=True) == "set()\n"


def test_an_ordinary_file_is_refused():
    with pytest.raises(LoadError, match="not of a language model"):
        text.load(rushlight.export(torch.nn.ReLU(), torch.ones(1)).buffer)


def test_what_is_no_causal_model_or_too_long_a_context_is_refused(tmp_path):
    transformers.BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(tmp_path)
    with pytest.raises(ExportError, match="BertForMaskedLM is not a causal language model"):
        text.export(tmp_path)
    tiny_models.save("gpt2", tmp_path)
    with pytest.raises(ExportError, match="161 tokens is more than the 160"):
        text.export(tmp_path, context=161)
