"""The statistics, on a simulated machine whose true ratio is known."""

import math
import random

import pytest

from rushlight.tools.bench.rounds import PRECISION, Limits, Ratio, mean_ratio, speed, take_rounds

TRUTH = 1.3


class Machine:
    """A round takes a second. All of it is up to twice as slow, and each contestant has noise of its own."""

    def __init__(self, seed, **noise):
        self.random, self.noise, self.now = random.Random(seed), {"a": 0, **noise}, 0

    def play(self):
        self.now += 1
        load = self.random.uniform(1, 2)
        times = {name: load * self.random.lognormvariate(0, noise) for name, noise in self.noise.items()}
        return times | {"a": times["a"] / TRUTH}

    def race(self, seconds=1000, rivals=None):
        pairs = [("a", rival) for rival in rivals or list(self.noise)[1:]]
        return take_rounds(self.play, pairs, Limits(most_seconds=seconds), lambda: self.now)


def holds_the_truth(ratio):
    return abs(math.log(ratio.value / TRUTH)) <= math.log1p(ratio.margin)


# The quantiles are from a table of Student's distribution.
@pytest.mark.parametrize(("count", "quantile"), [(2, 12.706), (3, 4.303), (4, 3.182), (6, 2.571), (31, 2.042)])
def test_the_interval_is_students(count, quantile):
    # One logarithm of 0.1 among zeros has a mean, and a standard error, of 0.1 / count.
    ratio = speed([1] * count, [math.exp(0.1), *[1] * (count - 1)])
    assert math.log(ratio.value) == pytest.approx(0.1 / count)
    assert math.log1p(ratio.margin) == pytest.approx(quantile * 0.1 / count, rel=0.01)


def test_one_round_proves_nothing():
    assert speed([1], [2]) == Ratio(2, math.inf)


def test_what_slows_all_alike_cancels():
    times = Machine(0, b=0).race()
    assert len(times["a"]) == Limits.least_rounds
    assert speed(times["a"], times["b"]) == Ratio(pytest.approx(TRUTH), pytest.approx(0, abs=1e-12))


@pytest.mark.parametrize("noise", [0.01, 0.04, 0.08, 0.12])
def test_stopping_at_the_first_narrow_interval_seldom_misleads(noise):
    ratios = [speed(*Machine(seed, b=noise).race().values()) for seed in range(400)]
    assert all(ratio.is_known for ratio in ratios)
    assert sum(abs(math.log(ratio.value / TRUTH)) <= math.log1p(PRECISION) for ratio in ratios) >= 0.9 * len(ratios)
    assert sum(map(holds_the_truth, ratios)) >= 0.88 * len(ratios)


def test_the_noisiest_of_the_wanted_ratios_decides():
    assert len(Machine(0, b=0, c=0.2).race()["a"]) > 30
    assert len(Machine(0, b=0, c=0.2).race(rivals=["b"])["a"]) == Limits.least_rounds


def test_a_race_that_runs_out_of_time_is_marked():
    times = Machine(0, b=0.3).race(seconds=10.5)
    ratio = speed(times["a"], times["b"])
    assert (len(times["a"]), ratio.is_known) == (10, False)
    assert (str(Ratio(1.234, 0.05)), str(Ratio(1.234, 0.081))) == ("1.23×", "1.23× ±8.1%")


def test_the_least_rounds_are_taken_however_late():
    assert len(Machine(0, b=0.3).race(seconds=1)["a"]) == Limits.least_rounds


def test_a_mean_of_four_races_has_half_their_margin():
    mean = mean_ratio([Ratio(value, 0.21) for value in (1, 2, 2, 4)])
    assert mean == Ratio(pytest.approx(2), pytest.approx(0.1))
