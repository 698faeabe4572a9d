import os
import signal

import numpy as np
import pytest
import torch
from torch import nn

from rushlight.tools.bench.engines import OURS
from rushlight.tools.bench.sweep import hugging_face, report, vision
from rushlight.tools.bench.sweep.exporters import EXPORTERS, attempt
from rushlight.tools.bench.sweep.isolation import Failure
from rushlight.tools.bench.sweep.judge import arrays_of, difference
from rushlight.tools.bench.sweep.records import Record, Result, Verdict
from rushlight.tools.bench.sweep.subjects import first_that_runs
from rushlight.tools.bench.tests.tables import rows_of


@pytest.fixture(autouse=True)
def one_thread():
    """A fork has no other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(4, 4)
        nn.init.zeros_(self.layer.weight)

    def forward(self, x):
        return self.function(self.layer, x)


def subject_of(function=lambda layer, x: x + layer(x)):
    return first_that_runs([lambda: (Formula(function), [lambda batch: {"x": torch.randn(batch, 4)}])])


def exporting(run):
    return lambda model, example, folder: lambda inputs: arrays_of(run(model, inputs["x"]))


def spin(*_):
    while True:
        pass


@pytest.mark.parametrize(
    ("exporter", "verdict", "detail"),
    [
        (EXPORTERS[OURS], Verdict.RIGHT, ""),
        (exporting(lambda model, x: x + model.layer.bias), Verdict.WRONG, "at a batch of 1, output 0 differs"),
        (exporting(lambda model, x: model(x)[:2]), Verdict.WRONG, "at a batch of 5, output 0 is float32[2, 4]"),
        (exporting(lambda model, x: model(x) + 0 * x[1] + 1), Verdict.WRONG, "at a batch of 5"),
        (exporting(lambda model, x: model(x) + 0 * x[1]), Verdict.REFUSED, "IndexError"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), Verdict.REFUSED, "crashed with SIGKILL"),
    ],
    ids=["ours", "no branch", "fixed batch", "fails and is wrong", "fails", "crashes"],
)
def test_verdicts(exporter, verdict, detail):
    result = attempt(exporter, subject_of(), "1.0")
    assert (result.verdict, result.detail[: len(detail)]) == (verdict, detail)


def test_an_export_that_does_not_end_is_refused():
    assert attempt(spin, subject_of(), "1.0", seconds=0.05) == Result(Verdict.REFUSED, "took over 0.05 seconds", "1.0")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda layer, x: layer(x * 0), "don't depend on its inputs"),
        (lambda layer, x: x + torch.randn_like(x), "are random"),
        (lambda layer, x: x * torch.nan, "not finite"),
        (lambda layer, x: layer(x[:, :3]), "RuntimeError"),
    ],
)
def test_a_model_that_can_show_no_fault_is_not_built(function, cause):
    with pytest.raises(Failure, match=cause):
        subject_of(function)


def test_a_mask_hides_no_error_and_integers_are_exact():
    scores = np.array([1, 2, -3e38], np.float32)
    assert difference([scores * np.float32(1.0001)], [scores]) is None
    assert difference([scores + np.float32([0.01, 0, 0])], [scores])
    assert difference([scores * np.float32([np.nan, 1, 1])], [scores])
    assert difference([np.array([10000])], [np.array([10001])])
    assert difference([], [scores])


def test_a_shrunken_config_keeps_each_kind_of_layer():
    model = first_that_runs(hugging_face.candidates("gemma2")).model
    assert (model.config.layer_types, model.config.hidden_size) == (["sliding_attention", "full_attention"], 256)
    model = first_that_runs(hugging_face.candidates("deepseek_v3")).model
    assert [type(layer.mlp).__name__ for layer in model.layers] == ["DeepseekV3MLP", "DeepseekV3MoE"]


def test_only_blocks_that_repeat_are_dropped():
    model = first_that_runs(vision.torchvision_candidates("resnet")).model
    assert [len(stage) for stage in (model.layer1, model.layer2)] == [1, 2]


def test_the_report_counts_what_was_kept(tmp_path):
    refused = Result(Verdict.REFUSED, "ExportError: no kernel\n\nTraceback", "abc")
    Record(results={OURS: Result(Verdict.RIGHT, "", "abc")}).save(tmp_path, "timm/a")
    Record(results={OURS: refused}).save(tmp_path, "timm/b")
    Record(unbuilt="no recipe").save(tmp_path, "timm/c")
    records = {name: Record.load(tmp_path, name) for name in ("timm/a", "timm/b", "timm/c", "timm/d")}
    assert rows_of(report.counts(records, [OURS]))[-2:] == [
        ["All", OURS, "4", "1", "1", "1", "1", "0", "50.0%"],
        ["Tried by both", OURS, "2", "0", "0", "1", "1", "0", "50.0%"],
    ]
    assert rows_of(report.failures(records, OURS, [Verdict.REFUSED]))[2:] == [["timm/b", "``no kernel ``"]]
    assert rows_of(report.unbuilt(records))[2:] == [["timm/c", "``no recipe ``"]]
