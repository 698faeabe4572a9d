"""`keep_float`, `calibration`, the report, and what is refused."""

import copy
import math
from collections import OrderedDict

import pytest
import torch
from torch import nn

import rushlight
from rushlight import exir
from rushlight.exir.tests.matching import assert_matches, kernels_of

X = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
    return nn.Sequential(OrderedDict(body=body, head=nn.Linear(64, 48)))


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [(["head"], ["head"]), ("body", ["body.0", "body.2"]), (["*.2", "head.weight"], ["body.2", "head"])],
)
def test_keep_float(model, patterns, kept):
    program = rushlight.export(model, X, quantize="int4", keep_float=patterns)
    assert program.quantization.left_in_float == kept
    assert kernels_of(program).count("rushlight::linear") == len(kept)


def test_keeping_everything_gives_the_float_model(model):
    program = rushlight.export(model, X, quantize="int4", keep_float=["*"])
    assert_matches(rushlight.load(program.buffer)(X), model(X).detach())


def test_the_report_has_the_true_error_and_blames_the_right_module(model, caplog):
    with torch.no_grad():
        # One weight takes up the whole range of its channel, and meets an input that is always zero.
        model.body[2].weight[:, 0] = 10
        model.body[0].weight[0] = model.body[0].bias[0] = 0
        expected = model(X)
    before = copy.deepcopy(model.state_dict())
    program = rushlight.export(model, X, quantize="int8")
    report = program.quantization
    error = (torch.from_numpy(rushlight.load(program.buffer)(X)) - expected).abs().max() / expected.abs().max()
    assert report.error == pytest.approx(float(error), rel=0.02)
    assert next(iter(report.losses)) == "body.2"
    assert (report.float_bytes, report.quantized_bytes) == (176 * 64 * 4, 176 * (64 + 4))
    assert "lose most: body.2" in caplog.text
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_report_counts_weights_that_have_one_name():
    layers = {"first": nn.Linear(64, 64), "second": nn.Linear(64, 64)}
    report = rushlight.export(layers, dict.fromkeys(layers, X), quantize="int8").quantization
    assert report.float_bytes == 2 * 64 * 64 * 4


def test_what_cannot_be_quantized_stays_float_and_is_named():
    model = nn.Sequential(nn.ConvTranspose1d(4, 4, 3, 2), nn.Linear(129, 40), nn.Linear(40, 40))
    with torch.no_grad():
        # What the infinity multiplies is far from 0, so that rounding can't change its sign.
        model[1].bias[0], model[2].weight[0, 0] = 5, math.inf
    assert sorted(rushlight.export(model, X[None], quantize="int8").quantization.left_in_float) == ["0", "2"]


def test_calibration_comes_in_many_forms(model):
    def buffer(calibration):
        graph = exir.lower(exir.trace(model, (X[:2],)), "xnnpack", quantize="int8-static", calibration=calibration)
        return exir.emit(graph).buffer

    expected = buffer([(X[:2],), (X[2:],)])
    assert buffer(batch.numpy() for batch in X.split(2)) == expected
    assert buffer([{"input": X}]) == expected
    assert buffer([(X[:3],), (X[3:],)]) == expected
    assert buffer([(X[:2],)]) != expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int7"}, 'one of "int16", "int8", "int8-static", "int4"'),
        ({"quantize": True}, "quantize must be one of"),
        ({"quantize": "int8", "backend": "portable"}, '"portable" backend can\'t express quantize="int8"'),
        ({"calibration": [(X,)]}, "uses calibration"),
        ({"keep_float": ["head"]}, "but quantize is None"),
        ({"quantize": "int8", "keep_float": [nn.Linear]}, "patterns of module names"),
        ({"quantize": "int8", "keep_float": ["haed"]}, "'haed' matches no module"),
        ({"quantize": "int8-static"}, "needs calibration"),
        ({"quantize": "int8-static", "calibration": []}, "calibration is empty"),
        ({"quantize": "int8-static", "calibration": 5}, "an iterable of input tuples"),
        ({"quantize": "int8-static", "calibration": [(X,), (X, X)]}, r"sample 1: expected a value for each of \(input"),
        ({"quantize": "int8-static", "calibration": [(X[:, :9],)]}, "sample 0: input must be a"),
        ({"quantize": "int8-static", "calibration": [(X.double(),)]}, "sample 0: input must be a"),
        ({"quantize": "int8-static", "calibration": [(X / 0,)]}, "an infinity to body.0"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(rushlight.ExportError, match=message):
        rushlight.export(model, X, **options)


@pytest.mark.parametrize("mode", ["int16", "int8", "int8-static", "int4"])
def test_a_sample_that_the_model_rejects_is_named(mode):
    model, ids = nn.Sequential(nn.Embedding(32, 64), nn.Linear(64, 64)), torch.arange(8)
    with pytest.raises(rushlight.ExportError, match="calibration sample 1: index out of range"):
        rushlight.export(model, ids, quantize=mode, calibration=[(ids,), (ids + 30,)])


def test_a_model_in_float64_is_refused(model):
    with pytest.raises(rushlight.ExportError, match=r"float64: call model\.float\(\)"):
        rushlight.export(model.double(), X.double(), quantize="int8")
