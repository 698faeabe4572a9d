"""Many sequences at once. Each must get what it gets alone, to the bit."""

import copy
import functools
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from rushlight import RunError, text
from rushlight.text.tests import tiny_models

CONTEXT, WINDOW, PAGE = 600, 40, 32
POISON = 255
ENDLESS = {"logit_bias": {tiny_models.END_ID: -math.inf, POISON: -math.inf}, "logprobs": 2}
KINDS = {"pages": {}, "pages in 16 bits": {"quantize": "int8"}, "positions": {"backend": "portable"}}


def windowed_model():
    torch.manual_seed(0)
    config = tiny_models.CONFIGS["qwen2"]()
    config.sliding_window = WINDOW
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@functools.cache
def exported(kind):
    model = windowed_model()
    if kind == "pages":
        model.model.embed_tokens.weight.data[POISON] = math.nan
    return text.export(model, tokenizer=tiny_models.bytewise_tokenizer(), context=CONTEXT, **KINDS[kind]).buffer


def prompt(length, seed):
    return random.Random(seed).choices(range(POISON), k=length)


def read(answer):
    list(answer)
    return answer.logprobs


def read_in_turn(answers):
    while not all(answer.finish_reason for answer in answers):
        for answer in answers:
            next(answer, None)
    return [answer.logprobs for answer in answers]


def requests(count):
    """Some start alike, and some sample."""
    choose = random.Random(count).choice
    for i in range(count):
        ids = prompt(choose([0, 45, 64, 270]), 0) + prompt(choose([1, 9, 140]), i + 1)
        yield {"prompt": ids, "max_tokens": choose([1, 20, 70]), "temperature": i % 2, "seed": i, **ENDLESS}


@functools.cache
def alone(kind, count):
    return [read(text.load(exported(kind), threads=1).generate(**own, speculate=False)) for own in requests(count)]


@pytest.mark.parametrize("duplicate", [lambda model: pickle.loads(pickle.dumps(model)), copy.deepcopy])
def test_a_copy_needs_no_file_and_has_a_cache_of_its_own(duplicate, tmp_path):
    (tmp_path / "m.pte").write_bytes(exported("pages"))
    model = text.load(tmp_path / "m.pte", cache_tokens=4 * PAGE)
    (tmp_path / "m.pte").unlink()
    request = {"prompt": prompt(9, 0), "max_tokens": 20, "seed": 1, **ENDLESS}
    running = model.generate(**request)
    next(running)
    other = duplicate(model)
    assert other.cache_usage() == (model.cache_usage().capacity_tokens, 0, 0, 0, 0)
    assert read(other.generate(**request)) == read(running)


@pytest.mark.parametrize("kind", ["pages", "positions"])
def test_one_thread_can_step_and_take(kind):
    model = text.load(exported(kind))
    answers = [model.generate(prompt(200, seed), max_tokens=9, seed=seed, **ENDLESS) for seed in range(3)]
    answers[0].step()  # Only a part of the prompt.
    assert [(answer.take(), answer.token_ids) for answer in answers] == [("", [])] * 3
    texts = [""] * 3
    while unfinished := [answer for answer in answers if not answer.finish_reason]:
        unfinished[0].step()
        texts = [so_far + answer.take() for so_far, answer in zip(texts, answers, strict=True)]
    assert texts == [
        "".join(model.generate(prompt(200, seed), max_tokens=9, seed=seed, **ENDLESS)) for seed in range(3)
    ]


def test_the_tokens_are_those_of_transformers():
    ids = torch.tensor([prompt(250, 0)])
    expected = windowed_model().generate(ids, max_new_tokens=60, do_sample=False, suppress_tokens=[POISON, 256])
    answer = text.load(exported("pages")).generate(ids[0].tolist(), max_tokens=60, temperature=0, **ENDLESS)
    read(answer)
    assert answer.token_ids == expected[0, 250:].tolist()


@pytest.mark.parametrize("kind", ["pages", "pages in 16 bits"])
@pytest.mark.parametrize("cache_tokens", [None, 500], ids=["roomy", "crowded"])
@pytest.mark.parametrize("order", ["in turn", "last first", "threads"])
def test_a_sequence_does_not_depend_on_the_others(kind, cache_tokens, order):
    model, count = text.load(exported(kind), threads=2, cache_tokens=cache_tokens), 70
    if order == "threads":
        with ThreadPoolExecutor(12) as pool:
            got = list(pool.map(lambda own: read(model.generate(**own)), requests(count)))
    else:
        answers = [model.generate(**own) for own in requests(count)]
        got = read_in_turn(answers) if order == "in turn" else [read(answer) for answer in answers[::-1]][::-1]
    assert got == alone(kind, count)
    assert model.cache_usage()[1:4] == (0, 0, 0)


@pytest.mark.parametrize("cache_tokens", [None, 2 * CONTEXT], ids=["roomy", "crowded"])
def test_a_model_without_pages_keeps_its_sequences_apart(cache_tokens):
    model = text.load(exported("positions"), cache_tokens=cache_tokens)
    got = read_in_turn([model.generate(**own) for own in requests(6)])
    for own, expected in zip(got, alone("positions", 6), strict=True):
        assert [item.token_id for item in own] == [item.token_id for item in expected]
        assert [item.logprob for item in own] == pytest.approx([item.logprob for item in expected], abs=1e-4)


def test_reading_one_answer_computes_the_others():
    model = text.load(exported("pages"))
    answers = [model.generate(prompt(5, seed), max_tokens=30, speculate=False, **ENDLESS) for seed in range(8)]
    read(answers[0])
    assert model.cache_usage()[1:3] == (0, 0)


def test_prompts_that_come_together_compute_their_common_start_once():
    model = text.load(exported("pages"))
    answers = [model.generate(prompt(60, 0) + [seed] * 3, max_tokens=2, **ENDLESS) for seed in range(4)]
    read_in_turn(answers)
    assert [answer.reused_tokens for answer in answers] == [0, 60, 60, 60]


@pytest.mark.parametrize("kind", KINDS)
def test_conversations_that_take_turns_each_reuse_their_tokens(kind):
    model, conversations = text.load(exported(kind)), [[7, 7, 7, *prompt(100, seed)] for seed in (1, 2)]
    for turn in range(3):
        for ids in conversations:
            answer = model.generate(ids, max_tokens=50, **ENDLESS)
            read(answer)
            assert answer.reused_tokens in ([len(ids) - 4] if turn else [0, 3])
            ids += [*answer.token_ids, 1, 2, 3]


def held_after(kind, length):
    model = text.load(exported(kind))
    answer = model.generate(prompt(length, 0), speculate=False, logit_bias={65: 1e4})
    next(answer)
    held = model.cache_usage().used_bytes
    del answer
    assert model.cache_usage()[1:4] == (0, 0, 0)
    return held


def test_memory_follows_the_tokens_and_the_window_and_ends_with_the_stream():
    page = held_after("pages", PAGE) // 2  # Of each of the two layers.
    assert held_after("pages", 16 * PAGE) == (16 + 3) * page
    assert held_after("pages in 16 bits", PAGE) < 1.2 * page


def test_what_is_kept_for_reuse_has_a_limit():
    model, kept = text.load(exported("pages")), []
    for seed in range(40):
        read(model.generate(prompt(200, seed), max_tokens=1))
        kept.append(model.cache_usage().kept_bytes)
    assert 0 < max(kept[20:]) <= max(kept[:20]) * 1.1


def test_a_sequence_that_cannot_fit_is_told_so_and_the_others_go_on():
    model = text.load(exported("pages"), cache_tokens=64)
    growing, large = (model.generate(prompt(length, 0), **ENDLESS) for length in (10, 300))
    small = model.generate(prompt(10, 1), max_tokens=30, logit_bias={65: 1e4}, logprobs=0)
    next(small)
    assert model.cache_usage()[1:3] == (2, 0)
    assert len(read(small)) == 30
    for answer in large, growing:
        with pytest.raises(RunError, match=r"the sequence has \d+ tokens, but the cache holds 64.*cache_tokens"):
            read(answer)
    assert len(growing.token_ids) > 54


def test_a_nan_ends_only_its_own_sequence():
    model = text.load(exported("pages"))
    spoiled = model.generate([*prompt(45, 0), POISON, 3])
    assert read_in_turn([model.generate(**own) for own in requests(6)]) == alone("pages", 6)
    with pytest.raises(RunError, match="nan"):
        read(spoiled)


def test_a_nan_does_not_reach_back_into_pages_that_are_reused():
    model, clean = text.load(exported("pages")), {"prompt": [*prompt(21, 0), 5], "max_tokens": 3, "seed": 0, **ENDLESS}
    with pytest.raises(RunError, match="nan"):
        read(model.generate([*prompt(21, 0), POISON]))
    answer = model.generate(**clean)
    assert read(answer) == read(text.load(exported("pages")).generate(**clean))
    assert answer.reused_tokens == 21


def test_a_timeout_costs_a_model_without_pages_nothing_that_it_had_computed():
    model = text.load(exported("positions"))
    first = model.generate(prompt(200, 0), logit_bias={65: 1e4})
    next(first)
    first.close()
    with pytest.raises(RunError, match="timed out"), model.generate(prompt(210, 0), timeout=1e-9) as late:
        read(late)
    answer = model.generate(prompt(210, 0), max_tokens=1)
    read(answer)
    assert answer.reused_tokens == 200


def test_a_timeout_ends_only_its_own_wait():
    model = text.load(exported("pages"))
    answers = [model.generate(**own) for own in requests(6)]
    next(answers[-1], None)
    with pytest.raises(RunError, match="timed out"):
        read(model.generate(prompt(200, 9), timeout=1e-9))
    assert read_in_turn(answers) == alone("pages", 6)


@pytest.mark.parametrize("temperature", [0, 1])
def test_speculation_spares_steps_and_changes_nothing(temperature):
    options = {"max_tokens": 400, "temperature": temperature, "seed": 0, "logprobs": 1}
    options["logit_bias"] = {65: 100, 66: 99}
    plain, guessing = (text.load(exported("pages")).generate([65, 66] * 9, speculate=on, **options) for on in (0, 1))
    assert read(guessing) == read(plain)
    assert guessing.guessed_tokens > plain.guessed_tokens == 0


def test_speculation_stops_at_the_end_of_the_context():
    answer = text.load(exported("pages")).generate([65] * (CONTEXT - 11), logit_bias={65: 1e4})
    list(answer)
    assert (len(answer.token_ids), answer.finish_reason) == (12, "context")
