"""Many clients for a long time, some of which hang up. Each reply is held against what the model answers alone."""

import itertools
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..publish import megabytes, table
from . import servers
from .servers import Json, Server

CLIENTS = 64
MOST_GROWTH = 0.05
_ROUTE = "/v1/chat/completions"
_HANG_UPS = 0.2
_OPENINGS = "Tell me about", "Write a poem on", "What do you know of", "List three facts on"
_SUBJECTS = "bees", "the Moon", "Lisbon", "tides", "chess", "bread", "glaciers", "jazz"
_SYSTEMS = "Be brief.", "You teach children, so use short words and plenty of examples.", None
_SCHEMA = {"type": "object", "properties": {"fact": {"type": "string", "maxLength": 40}}, "required": ["fact"]}

# As the protocol asks for each, and as `generate` does.
_EXTRAS: list[tuple[Json, Json]] = [({}, {})] * 4 + [
    ({"stop": "."}, {"stop": "."}),
    (
        {"response_format": {"type": "json_schema", "json_schema": {"name": "fact", "schema": _SCHEMA}}},
        {"json_schema": _SCHEMA},
    ),
]


class _Case(NamedTuple):
    body: Json
    texts: list[str]
    tokens: int


@dataclass(frozen=True)
class Outcome:
    seconds: float
    counts: Counter[str]
    peaks: list[int]  # Of resident memory, in each quarter.
    left_over: int  # The queue's places and the cache's bytes that were still held at the end.

    @property
    def growth(self) -> float:
        """The first quarter fills the cache."""
        return self.peaks[3] / self.peaks[1] - 1

    @property
    def is_sound(self) -> bool:
        return self.counts["right"] > 0 and not (self.counts["wrong"] or self.left_over) and self.growth <= MOST_GROWTH

    def report(self) -> str:
        rows: list[list[object]] = [
            ["Replies that were right", self.counts["right"]],
            ["Replies that were wrong", self.counts["wrong"]],
            ["Clients that hung up", self.counts["hung up"]],
            ["Peak memory in each quarter, MB", ", ".join(map(megabytes, self.peaks))],
            ["Places and bytes of cache held at the end", self.left_over],
        ]
        return table([f"{CLIENTS} clients for {self.seconds:.0f} seconds", ""], rows, labels=1)


def _cases(path: Path) -> list[_Case]:
    from rushlight import text

    model, cases = text.load(path), []
    for seed, (opening, subject, system) in enumerate(itertools.product(_OPENINGS, _SUBJECTS, _SYSTEMS)):
        choose = random.Random(seed).choice
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": f"{opening} {subject}."})
        shared: Json = {"max_tokens": choose([4, 16, 48]), "temperature": choose([0, 1])}
        asked, meant = choose(_EXTRAS)
        count = choose([1, 1, 1, 2])
        texts, tokens = [], 0
        for choice in range(count):
            answer = model.generate(messages, seed=seed + choice, **shared, **meant)
            texts.append("".join(answer))
            tokens += len(answer.token_ids)
        cases.append(_Case({"messages": messages, "seed": seed, "n": count, **shared, **asked}, texts, tokens))
    return cases


def _is_right(chunks: list[Json], case: _Case) -> bool:
    texts = [""] * len(case.texts)
    for chunk in chunks:
        for choice in chunk["choices"]:
            texts[choice["index"]] += choice.get("message", choice.get("delta"))["content"]
    is_one_reply = len({chunk["id"] for chunk in chunks}) == 1
    return is_one_reply and (texts, chunks[-1]["usage"]["completion_tokens"]) == (case.texts, case.tokens)


def _client(server: Server, cases: list[_Case], seed: int, end: float) -> Counter[str]:
    chance, counts = random.Random(seed), Counter[str]()
    with closing(server.connect()) as connection:  # It connects again after a close.
        while time.monotonic() < end:
            case, streams = chance.choice(cases), chance.random() < 0.5
            server.send(connection, _ROUTE, case.body | {"stream": streams, "stream_options": {"include_usage": True}})
            if chance.random() >= _HANG_UPS:
                counts["right" if _is_right(servers.read_reply(connection), case) else "wrong"] += 1
                continue
            if streams and chance.random() < 0.5:
                with connection.getresponse() as response:
                    response.readline()
            else:
                time.sleep(chance.expovariate(4))
            connection.close()
            counts["hung up"] += 1
    return counts


def _held(server: Server) -> int:
    pattern = r'^rushlight_(?:queue|cache_bytes\{.*"used"\}) (\S+)'
    places, cache = re.findall(pattern, server.get("/metrics")[1], re.MULTILINE)
    return int(float(places) + float(cache))


def soak(path: Path, threads: int, seconds: float) -> Outcome:
    cases, peaks = _cases(path), []
    with servers.ours(path, threads) as server, ThreadPoolExecutor(CLIENTS) as pool:
        began = time.monotonic()
        clients = [pool.submit(_client, server, cases, seed, began + seconds) for seed in range(CLIENTS)]
        for quarter in range(1, 5):
            peaks.append(server.resident_bytes())
            while time.monotonic() < began + seconds * quarter / 4:
                peaks[-1] = max(peaks[-1], server.resident_bytes())
                time.sleep(0.1)
        counts = sum((client.result() for client in clients), Counter[str]())
        deadline = time.monotonic() + servers.PATIENCE
        while _held(server) and time.monotonic() < deadline:
            time.sleep(0.1)
        return Outcome(seconds, counts, peaks, _held(server))
