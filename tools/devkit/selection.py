"""Chooses which test targets to run."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from .host import DevError


@dataclass(frozen=True)
class Shard:
    number: int
    count: int

    @staticmethod
    def parse(text: str) -> "Shard":
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise DevError(f"--shard expects I/N with I from 1 to N, such as 2/4, but got {text!r}")
        return Shard(int(match[1]), int(match[2]))

    def of(self, targets: Iterable[str]) -> list[str]:
        # Dealing in order of name spreads each folder's tests, which cost about the same, over the shards.
        return sorted(targets)[self.number - 1 :: self.count]


def in_tier(tests: Mapping[str, Collection[str]], *, slow: bool, named: Collection[str]) -> list[str]:
    """The tests of one tier, and any that the user named in full. `tests` maps each target to its labels."""
    return [target for target, labels in tests.items() if ("slow" in labels) == slow or target in named]
