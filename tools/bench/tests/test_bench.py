import math
import re

import numpy as np
import pytest
import torch

from rushlight.tools.bench.floor import count_flops
from rushlight.tools.bench.inference import Result
from rushlight.tools.bench.measure import peak_bytes, relative_error, reset_peak_bytes
from rushlight.tools.bench.publish import with_figures
from rushlight.tools.bench.race import Figures, summarize
from rushlight.tools.bench.report import manual_table, readme_table, report, wrong_outputs
from rushlight.tools.bench.tests.tables import rows_of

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


def test_rounds_give_the_median_first_result_the_most_memory_and_every_output():
    rounds = [Figures([1], 9, 5, 2, ["a"]), Figures([2], 8, 7, 3, ["b"]), Figures([32], 1, 6, 1, ["c"])]
    assert summarize(rounds) == Figures([1, 2, 32], 8, 7, 3, ["a", "b", "c"])
    assert summarize(rounds).seconds == pytest.approx(4)


def result(model, error=0.0, **rounds):
    figures = {name: Figures(each, each[0] + 1, 90e6, 30e6 * each[0], []) for name, each in rounds.items()}
    return Result(model, 2, 1, figures, dict.fromkeys(rounds, error), dict.fromkeys(rounds, 10_000_000))


RESULTS = [
    result("a", rushlight=[1, 2], executorch=[2, 4], openvino=[4, 8], baseline=[1, 2]),
    result("b", rushlight=[2, 2], executorch=[16, 16], openvino=[1, 1], baseline=[0.5, 0.5]),
    result("mlp", rushlight=[1, 1], executorch=[9, 9], openvino=[10, 10.5], baseline=[1, 1]),
]


def test_the_report_gives_means_the_baseline_and_the_targets():
    rows = rows_of(re.sub(r"× ±[\d.]+%", "", report(RESULTS, {2: 2}, dict.fromkeys(["a", "b", "mlp"], 3_000_000))))
    assert ["b", "2", "2", "8.00", "0.50", "0.25", "0.50", "0.38", "0.25"] in rows
    assert ["mean of the first group", "2", "", "4.00", "1.41", "0.50", "1.00", "0.66", "0.30"] in rows
    assert ["a", "2", "10.0", "3.0", "38.0", "30.0"] in rows


def test_the_manual_has_the_peers_alone_and_marks_what_is_not_known():
    assert rows_of(manual_table(RESULTS, {2: 2}))[-2:] == [
        ["b", "2", "2000", "8.00×", "0.50×", "0.25×", "3000 (2000)", "60.0 (30.0)"],
        ["mlp", "2", "1000", "9.00×", "10.25× ±36.3%", "0.50×", "2000 (10000)", "30.0 (270.0)"],
    ]
    assert rows_of(readme_table(RESULTS))[-1] == ["first group", "2", "4.00×", "1.41×", "1.00×"]


def test_the_second_group_has_its_own_mean_without_a_peer_that_cannot_export():
    lstm = result("lstm", rushlight=[1, 1], openvino=[9, 9])
    results = [*RESULTS, lstm, result("unet", rushlight=[1, 1], executorch=[5, 5], openvino=[4, 4])]
    assert rows_of(readme_table(results))[-2:] == [
        ["first group", "2", "4.00×", "1.41×", "1.00×"],
        ["second group", "2", "5.00×", "6.00×", "6.00×"],
    ]
    manual = manual_table(results, {2: 2})
    assert ["lstm", "2", "1000", "–", "9.00×", "0.50×", "2000 (10000)", "30.0 (270.0)"] in rows_of(manual)
    assert manual.endswith("\n\nExecuTorch fails to export `lstm` or takes too long, and is left out of that race.")


def test_a_wrong_output_is_named():
    assert wrong_outputs(RESULTS) == ""
    assert "x differs from eager PyTorch on a by 2.0e-04" in wrong_outputs([result("a", error=2e-4, x=[1])])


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


def test_the_floor_counts_a_recurrent_layer():
    assert count_flops((torch.nn.LSTM(4, 6), (torch.ones(5, 1, 4),))) == 2 * 5 * 4 * 6 * (4 + 6)


def test_publishing_replaces_the_last_figures_and_keeps_the_prose():
    page = "before\n<!-- tools/dev bench --publish writes from here -->\n\n{}\n\n<!-- to here -->\nafter"
    assert with_figures(page.format("old"), "new") == page.format("new")


def test_an_option_publishes_into_its_own_place():
    place = "<!-- tools/dev bench {}--publish writes from here -->\n\n{}\n\n<!-- to here -->\n"
    page = place.format("", "plain") + place.format("--avx2 ", "{}")
    assert with_figures(page.format("old"), "new", "--avx2") == page.format("new")
    with pytest.raises(ValueError, match="bench --batch 8 --publish"):
        with_figures(page, "new", "--batch 8")
