"""Exports with backend="xnnpack" and `quantize`, and runs the files here."""

import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.backends.xnnpack.tests.cases import QUANTIZED, graphs_of, nodes_of
from rushlight.exir.tests.matching import assert_matches
from rushlight.schema.xnnpack import Datatype, QuantizedTensorValue

# Each layer adds about half a step of its input's or its weights' 255 or 15, and the cases have up to six.
ERRORS = {"int8": 0.03, "int8-static": 0.06, "int4": 0.3}


def export(model, runs, mode, **options):
    calibration = runs if mode == "int8-static" else None
    return rushlight.export(model, runs[0], backend="xnnpack", quantize=mode, calibration=calibration, **options)


def datatypes_of(program):
    values = [value.kind for graph in graphs_of(program) for value in graph.values]
    return {value.tensor_value.datatype for value in values if isinstance(value, QuantizedTensorValue)}


@pytest.mark.parametrize(
    ("name", "mode"), [*((name, mode) for name in QUANTIZED for mode in ("int8", "int8-static")), ("wide rows", "int4")]
)
def test_stays_near_the_float_model(name, mode):
    model, runs, options = QUANTIZED[name].build()
    program = export(model, runs, mode, **options)
    assert {"int8": Datatype.QDINT8, "int8-static": Datatype.QINT8, "int4": Datatype.QBINT4}[mode] in datatypes_of(
        program
    )
    module = rushlight.load(program.buffer)
    for inputs in runs:
        assert_matches(module(*inputs), model(*inputs), ERRORS[mode])


def test_static_layers_pass_int8_to_each_other():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    program = export(model, [(torch.randn(3, 4),)], "int8-static")
    assert nodes_of(program) == [["Convert", "FullyConnected", "FullyConnected", "Convert"]]


def test_a_dead_channel_keeps_its_bias():
    model, x = nn.Linear(4, 3), torch.randn(5, 4)
    with torch.no_grad():
        model.weight[1] = 0
        model.bias[1] = 3
    assert_matches(rushlight.load(export(model, [(x,)], "int8-static").buffer)(x), model(x), 0.01)


@pytest.mark.parametrize("mode", ERRORS)
def test_a_row_that_is_not_finite_gives_no_finite_result(mode):
    # XNNPACK has no layer norm, so the rows also pass from one delegate to another.
    model, x = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.Linear(32, 4)), torch.randn(3, 32)
    module = rushlight.load(export(model, [(x,)], mode).buffer)
    x[0, 2], x[1, 5] = torch.nan, torch.inf
    assert torch.from_numpy(module(x)).isfinite().sum(1).tolist() == [0, 0, 4]


def test_keep_float_leaves_a_layer_alone():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    program = export(model, [(torch.randn(3, 4),)], "int8", keep_float=["0"])
    assert nodes_of(program) == [["FullyConnected", "Convert", "FullyConnected"]]


def test_int16_is_refused():
    with pytest.raises(rushlight.ExportError, match="can't express"):
        export(nn.Linear(4, 3), [(torch.randn(1, 4),)], "int16")
