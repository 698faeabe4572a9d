"""Chooses which test targets to run."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from .host import DevError
from .results import DEFAULT, Job
from .variants import VARIANTS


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

    def of(self, jobs: Iterable[Job]) -> list[Job]:
        # Dealing in order of name spreads each folder's tests, which cost about the same, over the shards.
        return sorted(jobs)[self.number - 1 :: self.count]


def choose(
    tests: Mapping[str, Collection[str]], *, slow: bool, variant: str | None, named: Collection[str]
) -> list[Job]:
    """The jobs of one tier or one variant. `tests` maps each target to its labels; `named` ones run in any tier."""

    def jobs_of(name: str) -> list[Job]:
        takes = VARIANTS[name].takes
        eligible = {target: labels for target, labels in tests.items() if "slow" not in labels or name in labels}
        return [Job(name, target) for target, labels in eligible.items() if takes(target, labels)]

    if variant:
        return jobs_of(variant)
    jobs = [Job(DEFAULT, target) for target, labels in tests.items() if ("slow" in labels) == slow or target in named]
    return jobs + [job for name in VARIANTS if slow and VARIANTS[name].in_slow_tier for job in jobs_of(name)]
