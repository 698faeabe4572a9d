"""The tables of docs/text.md."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..publish import megabytes, table
from ..rounds import speed
from .llama_cpp import RACED

PHASES = "prefill", "decode"


@dataclass(frozen=True)
class Race:
    threads: int
    # Each round's seconds for a token, by "NAME PHASE". A name is our mode, or llama.cpp's type.
    seconds: Mapping[str, list[float]]
    # Our modes' most resident memory.
    peaks: Mapping[str, int]
    # The bytes a second that as many threads can read from memory.
    bandwidth: float

    def rate(self, name: str, phase: str) -> float:
        return 1 / statistics.geometric_mean(self.seconds[f"{name} {phase}"])


def title(name: str) -> str:
    """llama.cpp's types start with a capital."""
    return f"{'llama.cpp' if name[0].isupper() else 'rushlight'} {name}"


def speed_table(races: Sequence[Race], sizes: Mapping[str, int]) -> str:
    """Beside each of llama.cpp's figures is our counterpart's speed, as a multiple of it."""

    def cell(race: Race, name: str, phase: str) -> str:
        rate = f"{race.rate(name, phase):.0f}"
        if name not in RACED:
            return rate
        return f"{rate} ({speed(race.seconds[f'{RACED[name]} {phase}'], race.seconds[f'{name} {phase}'])})"

    rows = [
        [
            race.threads,
            title(name),
            *(cell(race, name, phase) for phase in PHASES),
            f"{race.rate(name, 'decode') * size / race.bandwidth:.0%}",
            megabytes(size),
            megabytes(race.peaks[name]) if name in race.peaks else "",
        ]
        for race in races
        for name, size in sizes.items()
    ]
    header = ["Threads", "", "Prefill, tokens/s", "Decode, tokens/s", "Of the bandwidth", "File, MB", "Peak, MB"]
    rates = ", ".join(f"{race.bandwidth / 1e9:.1f} GB/s with threads={race.threads}" for race in races)
    return f"{table(header, rows, labels=2)}\n\nThe memory's bandwidth was {rates}."


def quality_table(scores: Mapping[str, tuple[int, float]], exact: float) -> str:
    """Takes each file's size and perplexity, and float32's."""
    rows = [[title(name), megabytes(size), f"{score / exact - 1:+.1%}"] for name, (size, score) in scores.items()]
    return table(["", "File, MB", f"Perplexity over float32's {exact:.2f}"], rows, labels=1)
