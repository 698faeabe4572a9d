"""Eight clients at `rushlight serve`, and at llama-server."""

import random
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ..publish import table
from ..rounds import Limits, speed, take_rounds
from ..text.workload import ANSWER_TOKENS, PROMPT_TOKENS
from . import servers

CLIENTS = 8
_REQUESTS = 2  # Of each client, one after the other.
_ENDS = "0", "2"  # SmolLM2's.
# Keeping prompts in memory for later would only cost it time here.
_SLOTS = ["-np", CLIENTS, "-c", 256 * CLIENTS, "--cache-ram", 0]
_SETUPS = [["-fa", attention, cache] for attention in ("on", "off") for cache in ("--kv-unified", "--no-kv-unified")]


class _Work(NamedTuple):
    prompt_tokens: int
    streams: bool


_WORKS = [_Work(16, True), _Work(16, False), _Work(PROMPT_TOKENS, True)]


def _seconds_for_a_token(server: servers.Server, work: _Work, prose: Sequence[int], seed: int) -> float:
    """From the first request to the end of the last reply."""
    starts = random.Random(seed).sample(range(len(prose) - work.prompt_tokens), CLIENTS * _REQUESTS)
    body = {"max_tokens": ANSWER_TOKENS, "temperature": 0, "logit_bias": dict.fromkeys(_ENDS, -100)}
    stream = {"stream": True, "stream_options": {"include_usage": True}} if work.streams else {}

    def client(number: int) -> None:
        for start in starts[number::CLIENTS]:
            with closing(server.connect()) as connection:
                prompt = {"prompt": prose[start : start + work.prompt_tokens]}
                server.send(connection, "/v1/completions", body | stream | prompt)
                usage = servers.read_reply(connection)[-1]["usage"]
                assert usage["completion_tokens"] == ANSWER_TOKENS, "an answer ended early"

    with ThreadPoolExecutor(CLIENTS) as pool:
        began = time.perf_counter()
        list(pool.map(client, range(CLIENTS)))
        return (time.perf_counter() - began) / (len(starts) * ANSWER_TOKENS)


def race(our_file: Path, program: Path, their_file: Path, prose: Sequence[int], threads: int, limits: Limits) -> str:
    def trial(setup: list[str]) -> float:
        print(f"trying llama-server {' '.join(setup)}", file=sys.stderr)
        with servers.llama_server(program, their_file, threads, [*_SLOTS, *setup]) as server:
            return _seconds_for_a_token(server, _WORKS[0], prose, 0)

    best, seeds = min(_SETUPS, key=trial), random.Random(0)
    print(f"racing with threads={threads}", file=sys.stderr)
    with (
        servers.ours(our_file, threads) as ours,
        servers.llama_server(program, their_file, threads, [*_SLOTS, *best]) as theirs,
    ):
        sides = {"ours": ours, "theirs": theirs}

        def play(works: Sequence[_Work] = _WORKS) -> dict[str, float]:
            seeded = [(work, seeds.getrandbits(32)) for work in works]
            return {
                f"{side} {work}": _seconds_for_a_token(server, work, prose, seed)
                for work, seed in seeded
                for side, server in sides.items()
            }

        play(_WORKS[:1])  # Warms up.
        seconds = take_rounds(play, [(f"ours {work}", f"theirs {work}") for work in _WORKS], limits)

    def row(work: _Work) -> list[object]:
        own, other = (seconds[f"{side} {work}"] for side in sides)
        rates = (f"{1 / statistics.geometric_mean(each):.0f}" for each in (own, other))
        return [f"{work.prompt_tokens} tokens", "Streamed" if work.streams else "Whole", *rates, speed(own, other)]

    header = [f"Prompts, threads={threads}", "Replies", "rushlight, tokens/s", "llama-server, tokens/s", "Ratio"]
    return f"{table(header, list(map(row, _WORKS)), labels=2)}\n\nllama-server was fastest with `{' '.join(best)}`."
