import math

import ml_dtypes
import numpy as np
import pytest

from rushlight.sdk.analysis.differences import is_close, relative_error
from rushlight.sdk.analysis.divergence import follow_error


@pytest.mark.parametrize(
    ("value", "reference", "error"),
    [
        ([1, 3], [2, 4], 0.25),
        ([0.5], [0.0], 0.5),
        (np.uint8([0]), np.uint8([200]), 1),
        ([True, False], [True, True], 1),
        ([1 + 1j], [1 + 0j], 1),
        (np.array([3], ml_dtypes.bfloat16), np.float32([4]), 0.25),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 2], 0.5),
        ([np.nan], [1], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([1, 1], [1], math.inf),
        (np.zeros((0, 2)), np.zeros((0, 2)), 0),
        (None, None, 0),
        ("a", np.zeros(2), math.inf),
    ],
    ids=str,
)
def test_relative_error(value, reference, error):
    assert relative_error(value, reference) == error


@pytest.mark.parametrize("filler", [-100, -1e4, 1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("masked", [1, 50, 997])
@pytest.mark.parametrize("is_added", [False, True])
def test_a_mask_hides_no_error(filler, masked, is_added):
    reference = np.linspace(-2, 2, 1000)
    value = reference + 0.5
    for array in (value, reference):
        array[:masked] = filler + is_added * array[:masked]
    assert relative_error(value, reference) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("value", "reference", "error"),
    [
        ([-1e9, -2e4, -1e4, 1, 3], [-1e9, -2e4, -1e4, 2, 4], 0.25),
        ([-1e4, 0.5, 0], [-1e4, 0, 0], 0.5),
        ([-5e3, 1], [-1e4, 1], 0.5),
        ([0.99, 0.01], [0.999, 0.001], 0.009 / 0.999),
        ([1000, -700, 200, 90, 5], [1000, -700, 200, 90, 1], 0.004),
    ],
    ids=["several masks", "all else is zero", "a wrong outlier", "probabilities", "near zero by chance"],
)
def test_what_counts_as_an_outlier(value, reference, error):
    assert relative_error(value, reference) == pytest.approx(error)


def test_only_floats_have_a_tolerance():
    def close(value, expected):
        return is_close(value, expected, rtol=1e-3, atol=0)

    assert close(np.float32([10_001, np.nan]), np.float32([10_000, np.nan]))
    assert not close(np.int64([10_001]), np.int64([10_000]))
    assert not close(np.float64([1]), np.float32([1]))
    assert not close(np.float32([1, 1]), np.float32([1]))


def run(*steps):
    described = {"operator": "aten::mul.out", "module_type": None, "source": None}
    return [
        {"instruction": index, "module": module, "value": np.array(value, float), **described}
        for index, (module, value) in enumerate(steps)
    ]


def errors(reference, other):
    return [(row["place"], pytest.approx(row["error"]), row["grows"]) for row in follow_error(reference, other)]


def test_each_call_of_a_module_is_compared_and_inner_ones_come_first():
    reference = run(("net.shared", [10]), ("net.other", [100]), ("net.shared", [1000]))
    other = run(("net.shared", [11]), ("net.other", [110]), ("net.shared", [1900]))
    assert errors(reference, other) == [
        ("net.shared", 0.1, True),
        ("net.other", 0.1, False),
        ("net.shared", 0.9, True),
        ("net", 0.9, False),
    ]


def test_a_reshape_is_compared_and_a_transposition_is_not():
    values = np.arange(6).reshape(1, 2, 3)
    assert errors(run(("linear", values)), run(("linear", values[0]))) == [("linear", 0, False)]
    assert errors(run(("linear", values)), run(("linear", values[0].T))) == []


def test_without_modules_operators_are_compared():
    assert errors(run((None, [1]), (None, [10])), run((None, [1]), (None, [12]))) == [
        ("aten::mul.out #1", 0, False),
        ("aten::mul.out #2", 0.2, True),
    ]
