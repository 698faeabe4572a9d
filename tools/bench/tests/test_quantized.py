import numpy as np
import pytest

from rushlight.tools.bench.quantized import samples
from rushlight.tools.bench.quantized.cases import variants_for
from rushlight.tools.bench.quantized.report import Result, report
from rushlight.tools.bench.race import Figures


def result(model, cosines, **seconds):
    figures = {name.replace("_", " "): Figures(time, time, 0, 0, 1e-3) for name, time in seconds.items()}
    return Result(model, {1: figures}, dict.fromkeys(figures, 10**6), cosines)


def rows_of(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]


def test_int16_is_held_to_the_fastest_float_peer_of_each_model():
    results = [
        result("a", {}, rushlight_float32=2, rushlight_int16=1, onnxruntime_float32=4, openvino_float32=5),
        result("b", {}, rushlight_float32=2, rushlight_int16=1, onnxruntime_float32=3, openvino_float32=1),
    ]
    rows = rows_of(report(results))
    assert ["a", "2.00×", "4.00×", "1.0e-03"] in rows
    assert ["geometric mean", "2.00×", "2.00×", ""] in rows


def test_narrow_modes_show_their_speed_and_cosine():
    rows = rows_of(report([result("a", {"rushlight int8": 0.995}, rushlight_float32=3, rushlight_int8=1)]))
    assert ["a", "rushlight int8", "1000", "3.00×", "1000", "0.0", "1.0", "0.9950"] in rows


def test_a_sentence_is_compared_without_its_padding():
    inputs = [np.zeros((1, 3)), np.array([[1, 1, 0]])]
    expected, actual = np.array([[[1.0, 0], [0, 1], [9, 0]]]), np.array([[[2.0, 1], [0, 1], [0, 9]]])
    assert samples.cosine(inputs, [actual], [expected]) == pytest.approx(1)


def test_only_the_chosen_engines_race():
    assert variants_for("resnet50", ["rushlight"]) == ["rushlight float32", "rushlight int16", "rushlight int8-static"]
