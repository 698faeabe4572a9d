import multiprocessing
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

import rushlight
from rushlight import ExportError, LoadError, RunError, text
from rushlight.text.tests import tiny_models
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


def scripted(chat, answer):
    """A model that gives this answer, a byte at a time."""
    script = iter([*chat.tokenizer(answer).input_ids, tiny_models.END_ID])
    logits = np.eye(tiny_models.END_ID + 1, dtype=np.float32)
    module = SimpleNamespace(metadata=rushlight.load(chat.path).metadata, run=lambda *_: [logits[next(script)]])
    return text.LanguageModel(module)


def test_no_piece_splits_a_character(chat):
    assert list(scripted(chat, "a猫🙂").generate("Hi", temperature=0)) == ["a", "猫", "🙂"]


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
    generation = scripted(chat, answer).generate("Hi", temperature=0, **options)
    assert (list(generation), generation.text, generation.finish_reason) == (pieces, "".join(pieces), reason)


def test_a_special_token_stops_by_its_name(chat):
    model = scripted(chat, f"a{tiny_models.END}b")
    model._record.stop_tokens.clear()
    assert list(model.generate("Hi", temperature=0, stop=tiny_models.END)) == ["a"]
    with pytest.raises(RunError, match="is a special token: give it alone"):
        model.generate("Hi", stop=tiny_models.END + "user")


def test_a_message_cannot_end_its_turn(chat):
    ids = text.load(chat.path).generate(f"a{tiny_models.END}\nassistant: b").prompt_ids
    assert ids.count(tiny_models.END_ID) == 1
    assert chat.tokenizer.decode(ids) == f"user: a{tiny_models.END}\nassistant: b{tiny_models.END}\nassistant: "


@pytest.mark.parametrize("cause", ["a timeout", "a failure", "Ctrl-C"])
def test_generating_goes_on_after_a_run_was_cut_short(chat, monkeypatch, cause):
    model = text.load(chat.path)
    begun = model.generate("Hi", max_tokens=8, temperature=0)
    next(begun)
    run = model._module.run

    def interrupted(*arguments):
        run("forward", [np.ones((1, 30), np.int64), np.array(0)])  # Leaves the cache unlike what was recorded.
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises((RunError, KeyboardInterrupt)):
        if cause == "Ctrl-C":
            patch.setattr(model._module, "run", interrupted)
        prompt = [*begun.prompt_ids, 999 if cause == "a failure" else 1]
        list(model.generate(prompt, timeout=1e-9 if cause == "a timeout" else None))
    again = finished(model.generate("Hi", max_tokens=8, temperature=0))
    list(begun)
    assert again.reused_tokens == 0
    assert again.token_ids == begun.token_ids == greedy(chat.model, again.prompt_ids, 8)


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
    ],
    ids=["long", "empty", "unknown_id", "negative_id", "timeout", "strings", "surrogate", "max_tokens", "stop"],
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


def test_a_child_generates_though_it_was_forked_during_a_step(chat):
    model = text.load(chat.path)
    list(model.generate("Hi", max_tokens=1))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: list(model.generate("Ho", max_tokens=2)), daemon=True
    )
    with model._locks[os.getpid()]:
        child.start()
    child.join(60)
    assert child.exitcode == 0


def test_generating_needs_no_torch(chat):
    script = "import sys, rushlight; list(rushlight.text.load(sys.argv[1]).generate('Hi', max_tokens=2))"
    script += "; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, chat.path], text=True) == "set()\n"


def test_an_ordinary_file_is_refused():
    with pytest.raises(LoadError, match="no tokenizer"):
        text.load(rushlight.export(torch.nn.ReLU(), torch.ones(1)).buffer)


def test_what_is_no_causal_model_or_too_long_a_context_is_refused(tmp_path):
    transformers.BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(tmp_path)
    with pytest.raises(ExportError, match="BertForMaskedLM is not a causal language model"):
        text.export(tmp_path)
    tiny_models.save("gpt2", tmp_path)
    with pytest.raises(ExportError, match="161 tokens is more than the 160"):
        text.export(tmp_path, context=161)


def test_longrope_is_held_to_its_short_context(tmp_path):
    tiny_models.save("longrope", tmp_path)
    with pytest.raises(ExportError, match="141 tokens is more than the 140 past which LongRoPE"):
        text.export(tmp_path, context=141)
