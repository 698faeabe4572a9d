import numpy as np
import pytest

from rushlight.tools.bench.inference import Result
from rushlight.tools.bench.quantized import samples
from rushlight.tools.bench.quantized.report import speed_table
from rushlight.tools.bench.quantized.variants import FLOAT32, variants
from rushlight.tools.bench.race import Figures


def result(threads, float_seconds, error):
    figures = {FLOAT32: Figures([float_seconds] * 2, 0, 0, 0, []), "x int8": Figures([1, 1], 0, 0, 0, [])}
    return Result("a", threads, 0, figures, dict.fromkeys(figures, error), {FLOAT32: 400, "x int8": 100})


def test_the_table_has_only_ratios_to_the_float32_of_the_same_race():
    *_, row = speed_table([result(1, 3, 0.01), result(2, 2, 0.02)], {"a": {"x int8": 0.995}}).splitlines()
    assert row.replace("|", "").split() == ["a", "x", "int8", "3.00×", "2.00×", "0.25", "2.0e-02", "0.9950"]


def test_a_sentence_is_compared_without_its_padding():
    inputs = [np.zeros((1, 3)), np.array([[1, 1, 0]])]
    expected, actual = np.array([[[1.0, 0], [0, 1], [9, 0]]]), np.array([[[2.0, 1], [0, 1], [0, 9]]])
    assert samples.mean_cosine(*([samples.embedding(inputs, [x])] for x in (actual, expected))) == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "modes"), [("resnet50", ["int8-static"]), ("minilm", ["int8", "int4"]), ("vit-base", [])]
)
def test_each_model_gets_the_modes_that_suit_it_in_folders_of_their_own(model, modes):
    found = variants(model)
    assert [name.split()[1] for name in found if name.startswith("rushlight")] == ["float32", "int16", *modes]
    assert len({engine.file.split("/")[0] for engine in found.values()}) == len(found)
