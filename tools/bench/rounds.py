"""The statistics of every race: independent rounds, taken until each ratio of speeds is known."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

# A ratio is known when its 95% confidence interval reaches no further than this to either side.
PRECISION = 0.05


@dataclass(frozen=True)
class Ratio:
    value: float
    # The 95% confidence interval is from value / (1 + margin) to value × (1 + margin).
    margin: float

    @property
    def is_known(self) -> bool:
        return self.margin <= PRECISION

    def with_margin(self) -> str:
        return f"{self.value:.2f}× ±{100 * self.margin:.1f}%"

    def __str__(self) -> str:
        return f"{self.value:.2f}×" if self.is_known else self.with_margin()


def _student_t(freedom: int) -> float:
    """The 97.5% quantile. From three degrees of freedom up, this Cornish-Fisher series is within 1%."""
    exact = {1: 12.706, 2: 4.303}
    return exact.get(freedom) or 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3


def speed(seconds: Sequence[float], other_seconds: Sequence[float]) -> Ratio:
    """As a multiple of the other's. Times are paired by round, so that what slowed both cancels."""
    logs = [math.log(other / own) for own, other in zip(seconds, other_seconds, strict=True)]
    count = len(logs)
    margin = _student_t(count - 1) * statistics.stdev(logs) / math.sqrt(count) if count > 1 else math.inf
    return Ratio(math.exp(statistics.fmean(logs)), math.expm1(margin))


def mean_ratio(ratios: Sequence[Ratio]) -> Ratio:
    """The geometric mean of ratios from separate races, whose errors add in quadrature."""
    margin = math.hypot(*(math.log1p(ratio.margin) for ratio in ratios)) / len(ratios)
    return Ratio(statistics.geometric_mean(ratio.value for ratio in ratios), math.expm1(margin))


@dataclass(frozen=True)
class Limits:
    # With fewer, a few rounds that agree by chance would often end a race.
    least_rounds: int = 4
    most_seconds: float = 120


def take_rounds(
    play: Callable[[], Mapping[str, float]],
    pairs: Iterable[tuple[str, str]],
    limits: Limits,
    clock: Callable[[], float] = time.monotonic,
) -> dict[str, list[float]]:
    """Collects the times that `play` gives, until each pair's ratio is known or one more round would take too long."""
    start, pairs = clock(), list(pairs)
    rounds: list[Mapping[str, float]] = []
    while True:
        rounds.append(play())
        seconds = {name: [times[name] for times in rounds] for name in rounds[0]}
        is_late = (clock() - start) * (1 + 1 / len(rounds)) > limits.most_seconds
        is_known = all(speed(seconds[one], seconds[other]).is_known for one, other in pairs)
        if len(rounds) >= limits.least_rounds and (is_known or is_late):
            return seconds
