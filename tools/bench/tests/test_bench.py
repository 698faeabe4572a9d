import math

import numpy as np
import pytest
import torch

from rushlight.tools.bench.floor import count_flops
from rushlight.tools.bench.measure import peak_bytes, relative_error, reset_peak_bytes
from rushlight.tools.bench.publish import with_figures
from rushlight.tools.bench.race import Figures, summarize
from rushlight.tools.bench.report import Result, report

EXPECTED = np.array([1.0, -4.0])


def test_error_is_relative_to_each_outputs_largest_value():
    assert relative_error([1000 * EXPECTED, np.array([2.0, -4.0])], [1000 * EXPECTED, EXPECTED]) == 0.25


@pytest.mark.parametrize("actual", [[], [EXPECTED[None]], [EXPECTED.astype(np.float32)], [np.array([1.0, math.nan])]])
def test_an_output_that_cannot_be_compared_is_wrong(actual):
    assert relative_error(actual, [EXPECTED]) == math.inf


def test_the_peak_remembers_freed_memory_until_it_is_reset():
    reset_peak_bytes()
    before = peak_bytes()
    np.ones(100_000_000, np.uint8)
    assert peak_bytes() - before > 90e6
    reset_peak_bytes()
    assert peak_bytes() - before < 10e6


def test_one_wrong_round_is_not_averaged_away():
    rounds = [Figures(1, 9, 5, 2, 0), Figures(2, 8, 7, 3, 0.5), Figures(30, 1, 6, 1, 0)]
    assert summarize(rounds) == Figures(2, 8, 7, 3, 0.5)


def rows_of(*results):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in report(results).splitlines()]


def result(model, error=0.0, **latencies):
    figures = {engine: Figures(seconds, 0.5, 90e6, 30e6, error) for engine, seconds in latencies.items()}
    return Result(model, 2, figures, 0.5, dict.fromkeys(latencies, 10_000_000), planned_bytes=3_000_000)


def test_report_gives_geometric_means_and_the_memory_budget():
    rows = rows_of(
        result("a", rushlight=1, x=2, y=4), result("b", rushlight=2, x=16, y=1), result("mlp", rushlight=1, x=9, y=9)
    )
    assert ["b", "2", "8.00×", "0.50×", "0.50×", "0.38×"] in rows
    assert ["geometric mean", "2", "4.00×", "1.41×", "1.00×", "0.68×"] in rows
    assert ["a", "2", "10.0", "3.0", "38.0", "30.0"] in rows


def test_report_marks_a_wrong_output():
    assert rows_of(result("a", error=2e-4, x=1))[-1][-1] == "2.0e-04 WRONG"


@pytest.mark.parametrize(
    ("layer", "flops"),
    [
        (torch.nn.Conv2d(4, 6, 1), 2 * 64 * 6 * 4),
        (torch.nn.Conv2d(4, 6, 3, padding=1), 2 * 64 * 6 * 4 * 9 / 2),
        (torch.nn.Conv2d(4, 6, 3, stride=2, padding=1), 2 * 16 * 6 * 4 * 9),
        (torch.nn.Conv2d(4, 4, 3, padding=1, groups=4), 2 * 64 * 4 * 9),
        (lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x), 2 * 2 * 4 * 8 * 8 * 8),
    ],
)
def test_the_floor_counts_attention_and_halves_only_what_winograd_can_do(layer, flops):
    assert count_flops((layer, (torch.ones(1, 4, 8, 8),))) == flops


def test_publishing_replaces_the_last_figures_and_keeps_the_prose():
    page = "before\n<!-- tools/dev bench --publish writes from here -->\n\n{}\n\n<!-- to here -->\nafter"
    assert with_figures(page.format("old"), "new") == page.format("new")
