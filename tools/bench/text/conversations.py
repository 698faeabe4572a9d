"""The engine's race: many conversations, a long one, a passage to copy and a JSON schema."""

import json
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from ..publish import table
from ..rounds import Limits, speed, take_rounds
from ..worker import in_new_process
from .llama_cpp import LlamaCpp
from .workload import ANSWER_TOKENS, PROMPT_TOKENS

SEQUENCES = 8
# With its answer, it fits a file's default context.
LONG_TOKENS, LONG_ANSWER_TOKENS = 2000, 47
_PASSAGE_TOKENS, _CUE_TOKENS = 192, 16
_JSON_ANSWERS = 6
_QUESTION = "Invent a character for a story, and describe them in JSON."

# What is timed, what it is held against, and how the table names the two.
_ROWS = [
    ("one", "their one", "One conversation", "llama.cpp"),
    ("many", "one", "Eight conversations, in all", "One conversation"),
    ("many", "their many", "Eight conversations, in all", "llama.cpp with eight sequences"),
    ("long", "their long", f"After {LONG_TOKENS:,} tokens", "llama.cpp"),
    ("copy", "plain copy", "Copying out a passage", "No speculation"),
    ("schema", "no schema", "With a JSON schema", "No schema"),
]


@dataclass(frozen=True)
class Round:
    seconds: dict[str, float]  # For a token.
    copied_share: float
    valid_answers: int


def _read(answers: Sequence[Any]) -> tuple[float, int]:
    """The clock's seconds for reading them in turn, and the tokens in that time. The first step is not counted."""
    next(answers[0])
    began, earlier = time.perf_counter(), len(answers) * len(answers[0].token_ids)
    unfinished = list(answers)
    while unfinished:
        unfinished = [answer for answer in unfinished if next(answer, None) is not None]
    return time.perf_counter() - began, sum(len(answer.token_ids) for answer in answers) - earlier


def _decode(model: Any, prompts: list[list[int]], count: int, **options: Any) -> tuple[float, list[int]]:
    """The seconds for a token, with the prompts in the cache as llama.cpp has them; and the first answer."""
    for prompt in prompts:
        list(model.generate(prompt, max_tokens=1))
    answers = [model.generate(prompt, max_tokens=count + 1, temperature=0, **options) for prompt in prompts]
    seconds, tokens = _read(answers)
    assert all(len(answer.token_ids) == count + 1 for answer in answers), "an answer ended early"
    return seconds / tokens, answers[0].token_ids


def _json(model: Any, seeds: range, endless: Mapping[int, float]) -> tuple[float, float, int]:
    """The seconds for a token with a schema and without one, and how many answers the schema's own model takes."""
    import pydantic

    Words = Annotated[str, pydantic.Field(max_length=40)]

    class Character(pydantic.BaseModel, extra="forbid", strict=True):
        name: Words
        age: Annotated[int, pydantic.Field(ge=0, le=120)]
        role: Literal["hero", "villain", "friend"]
        habits: Annotated[list[Words], pydantic.Field(min_length=2, max_length=4)]

    guided, free, valid = [], [], 0
    for seed in seeds:
        answer = model.generate(_QUESTION, json_schema=Character.model_json_schema(), seed=seed, speculate=False)
        guided.append(_read([answer]))
        length = len(answer.token_ids)
        free.append(
            _read([model.generate(_QUESTION, max_tokens=length, logit_bias=endless, seed=seed, speculate=False)])
        )
        try:
            Character.model_validate_json(answer.text)
            valid += 1
        except pydantic.ValidationError:
            pass
    with_schema, without = (sum(s for s, _ in runs) / sum(n for _, n in runs) for runs in (guided, free))
    return with_schema, without, valid


def _our_round(path: Path, threads: int, windows: list[list[int]], number: int) -> Round:
    """Through the public generator, sampling and text included."""
    import rushlight
    from rushlight import text

    ends = json.loads(rushlight.load(path).metadata["rushlight.text"])["stop_tokens"]
    model, endless = text.load(path, threads=threads), dict.fromkeys(ends, -float("inf"))
    plain = {"speculate": False, "logit_bias": endless}
    # A prompt's last token is always computed, so it stands for the first step of decoding.
    prompts = [window[: PROMPT_TOKENS + 1] for window in windows[:SEQUENCES]]
    long = [token for window in windows[SEQUENCES:] for token in window][: LONG_TOKENS + 1]
    _decode(model, prompts, 2, **plain)  # Warms up.
    seconds = {
        "one": _decode(model, prompts[:1], ANSWER_TOKENS, **plain)[0],
        "many": _decode(model, prompts, ANSWER_TOKENS, **plain)[0],
        "long": _decode(model, [long], LONG_ANSWER_TOKENS, **plain)[0],
    }
    passage = windows[-1][:_PASSAGE_TOKENS]
    cued, rest = [passage + passage[:_CUE_TOKENS]], passage[_CUE_TOKENS:]
    seconds["copy"], copy = _decode(model, cued, len(rest) - 1, logit_bias=endless)
    seconds["plain copy"], plain_copy = _decode(model, cued, len(rest) - 1, **plain)
    assert copy == plain_copy, "speculation changed the tokens"
    seeds = range(number * _JSON_ANSWERS, (number + 1) * _JSON_ANSWERS)
    seconds["schema"], seconds["no schema"], valid = _json(model, seeds, endless)
    return Round(seconds, statistics.fmean(a == b for a, b in zip(copy, rest, strict=True)), valid)


def race(
    our_file: Path, rival: tuple[LlamaCpp, Path] | None, windows: list[list[int]], threads: int, limits: Limits
) -> str:
    print(f"racing conversations with threads={threads}", file=sys.stderr)
    rounds: list[Round] = []

    def play() -> dict[str, float]:
        rounds.append(in_new_process(_our_round, our_file, threads, windows, len(rounds)))
        if not rival:
            return rounds[-1].seconds
        peer, their_file = rival
        rates = {
            "their one": peer.batched_decode(their_file, threads, 1),
            "their many": peer.batched_decode(their_file, threads, SEQUENCES),
            "their long": peer.decode_after(their_file, threads, LONG_TOKENS, LONG_ANSWER_TOKENS),
        }
        return rounds[-1].seconds | {name: 1 / rate for name, rate in rates.items()}

    pairs = [(one, other) for one, other, _, _ in _ROWS if rival or not other.startswith("their")]
    return report(threads, take_rounds(play, pairs, limits), rounds)


def report(threads: int, seconds: Mapping[str, list[float]], rounds: Sequence[Round]) -> str:
    def rate(name: str) -> str:
        return f"{1 / statistics.geometric_mean(seconds[name]):.0f}"

    rows = [
        [work, against, rate(one), rate(other), speed(seconds[one], seconds[other])]
        for one, other, work, against in _ROWS
        if other in seconds
    ]
    header = [f"Decoding in int8, threads={threads}", "Against", "Ours, tokens/s", "The other, tokens/s", "Ratio"]
    valid = f"{sum(each.valid_answers for each in rounds)} of {len(rounds) * _JSON_ANSWERS} answers"
    copied = f"{min(each.copied_share for each in rounds):.0%} of the copy's tokens"
    return f"{table(header, rows, labels=2)}\n\n{valid} with the schema were valid. {copied} were the passage's."
