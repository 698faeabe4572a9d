import math

import numpy as np
import pytest

from rushlight.tools.bench import samples
from rushlight.tools.bench.inference import Result
from rushlight.tools.bench.quantized import report
from rushlight.tools.bench.quantized.judge import Answers, Error, error_of
from rushlight.tools.bench.quantized.variants import FLOAT32, MODES, suited_modes, variants
from rushlight.tools.bench.race import Figures
from rushlight.tools.bench.tests.tables import rows_of

VNNI = {"avx2", "avx512_vnni", "avx512_bf16"}


def result(model, threads, seconds):
    figures = {name: Figures([each] * 2, 0, 0, 0, []) for name, each in seconds.items()}
    return Result(model, threads, 0, figures, {}, dict.fromkeys(seconds, 100) | {FLOAT32: 400})


def test_the_error_is_a_norm_over_all_inputs_and_the_worst_is_of_one():
    expected = [[np.array([[3.0, 4], [0, 12]])], [np.array([[84.0, 0]])]]
    actual = [[np.array([[3.0, 1], [4, 12]])], [np.array([[84.0, 0]])]]
    assert error_of(actual, expected) == Error(pytest.approx(5 / 85), pytest.approx(3 / 5))
    actual[1][0][0, 1] = math.nan
    assert error_of(actual, expected) == Error(math.inf, math.inf)


def test_a_batch_is_filled_up_from_the_start_and_keeps_its_answers():
    inputs = [[np.array([i]), np.array([-i])] for i in range(3)]
    batches = samples.in_batches(inputs, 2)
    assert [[x.tolist() for x in batch] for batch in batches] == [[[0, 1], [0, -1]], [[2, 0], [-2, 0]]]
    sample = Answers(inputs, [[10 * ids] for ids, _ in inputs], 7).sample(4)
    assert (sample.inputs[0].tolist(), sample.expected[0].tolist(), sample.flops) == ([0, 1, 2, 0], [0, 10, 20, 0], 28)


def test_no_sentence_serves_both_to_calibrate_and_to_judge():
    one, other = (
        {part for text in samples.passages(use) for part in text[:-1].split(". ")} for use in ("calibration", "test")
    )
    assert min(len(one), len(other)) > 50
    assert not one & other


def test_the_table_has_only_ratios_to_the_float32_of_the_same_race():
    results = [result("a", 1, {FLOAT32: 3, "x int8": 1}), result("a", 2, {FLOAT32: 2, "x int8": 1})]
    *_, row = rows_of(report.speed_table(results, {"a": {"x int8": Error(0.002, 0.05)}}))
    assert row == ["a", "x int8", "3.00×", "2.00×", "0.25", "0.20%", "5.0%"]


def test_int8_is_held_against_the_fastest_int8_peer_of_each_model():
    others = {FLOAT32: 9, "rushlight int16": 0.1, "openvino bfloat16": 0.1}
    seconds = {
        "resnet18": {
            "rushlight int8-static": 1,
            "rushlight int8": 7,
            "openvino int8": 8,
            "executorch int8": 9,
            **others,
        },
        "minilm": {"rushlight int8": 4, "openvino int8": 3, "onnxruntime int8": 2, **others},
    }
    errors = {
        model: {name: Error(time / 100, 1) for name, time in times.items() if name != FLOAT32}
        for model, times in seconds.items()
    }
    [contest] = report.contests([result(model, 1, times) for model, times in seconds.items()], errors)
    assert rows_of(contest)[-3:] == [
        ["resnet18", "1", "openvino int8", "8.00×", "1.0%", "8.0%"],
        ["minilm", "1", "onnxruntime int8", "0.50×", "4.0%", "2.0%"],
        ["geometric mean", "1", "", "2.00×", "", ""],
    ]


@pytest.mark.parametrize(
    ("int16_error", "rival", "speed"), [(0.01, "rushlight int16", "1.50×"), (0.02, FLOAT32, "2.00×")]
)
def test_auto_is_held_against_our_fastest_mode_that_keeps_the_budget(int16_error, rival, speed):
    seconds = {FLOAT32: 4, "rushlight int16": 3, "rushlight auto": 2, "rushlight int4": 1, "openvino bfloat16": 1}
    losses = {"rushlight int16": int16_error, "rushlight auto": 0.008, "rushlight int4": 0.1, "openvino bfloat16": 0}
    errors = {"minilm": {name: Error(loss, loss) for name, loss in losses.items()}}
    [contest] = report.contests([result("minilm", 1, seconds)], errors)
    assert rows_of(contest)[-2][2:5] == [rival, speed, "0.80%"]


def test_a_race_goes_on_until_the_peers_int8_is_known_against_ours():
    names = [FLOAT32, "rushlight int8-static", "openvino int8"]
    assert report.pairs("resnet18", names) == [(names[0], names[1]), (names[1], names[2])]


def test_a_mode_that_a_model_lacks_leaves_a_gap():
    results = [result("a", 1, {FLOAT32: 2, "rushlight int8": 1}), result("b", 1, {FLOAT32: 2, "rushlight int4": 4})]
    assert rows_of(report.mode_table(results))[2:] == [["a", "1", "2.00×", ""], ["b", "1", "", "0.50×"]]


@pytest.mark.parametrize(
    ("model", "modes"), [("resnet50", ["int8-static"]), ("minilm", ["int8", "int4"]), ("vit-base", ["int8"])]
)
def test_each_model_gets_the_modes_that_suit_it_and_every_peers_int8(model, modes):
    assert suited_modes(model) == ["int16", *modes, "auto"]
    assert {"onnxruntime int8", "openvino int8", "executorch int8"} < set(variants(model, modes, VNNI))


def test_only_the_peers_that_answer_a_mode_are_raced():
    assert list(variants("minilm", ["int16"], {"avx2"})) == [FLOAT32, "rushlight int16"]
    assert list(variants("minilm", ["int16"], VNNI)) == [FLOAT32, "rushlight int16", "openvino bfloat16"]
    assert list(variants("minilm", ["int8"], VNNI, batch=8)) == [FLOAT32, "rushlight int8"]


def test_files_that_differ_have_folders_of_their_own():
    with_vnni, without = (variants("resnet18", MODES, features) for features in (VNNI, {"avx2"}))
    assert [name for name in without if without[name].file != with_vnni[name].file] == ["onnxruntime int8"]
    engines = [*with_vnni.values(), *variants("resnet18", MODES, VNNI, batch=8).values()]
    assert len({engine.file.split("/")[0] for engine in engines}) == len(engines)
