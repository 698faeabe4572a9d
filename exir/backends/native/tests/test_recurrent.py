"""LSTM, GRU and RNN layers as one call each."""

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.tests.matching import assert_matches, kernels_of, matches_eager

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attributes")

LAYERS = {
    "lstm": lambda: nn.LSTM(5, 21, 2, bidirectional=True),
    "lstm with a projection": lambda: nn.LSTM(5, 37, 2, bidirectional=True, proj_size=17, batch_first=True),
    "lstm with no bias": lambda: nn.LSTM(5, 70, bias=False, proj_size=3),
    "gru": lambda: nn.GRU(5, 33, 2, bidirectional=True, batch_first=True),
    "gru with no bias": lambda: nn.GRU(5, 16, bias=False),
    "tanh": lambda: nn.RNN(5, 1, bidirectional=True),
    "relu": lambda: nn.RNN(5, 7, 3, nonlinearity="relu", dropout=0.5),
}


def sequences(layer, length, batch):
    return torch.randn((batch, length, layer.input_size) if layer.batch_first else (length, batch, layer.input_size))


@pytest.mark.parametrize("name", LAYERS)
def test_any_length_and_batch(name):
    layer = LAYERS[name]()
    runs = [(sequences(layer, *sizes),) for sizes in [(4, 3), (1, 1), (30, 1), (2, 60)]]
    program = matches_eager(layer, runs[0], *runs, share=1e-5, max_sizes={0: 60, 1: 60})
    kernels = kernels_of(program)
    assert kernels.count("rushlight::recurrence") == kernels.count("rushlight::linear") == layer.num_layers


@pytest.mark.parametrize("backend", ["native", "portable", "xnnpack"])
@pytest.mark.parametrize("length", [3, 20])
def test_a_given_state(backend, length):
    state = torch.randn(4, 2, 3), torch.randn(4, 2, 8)
    layer = nn.LSTM(5, 8, 2, bidirectional=True, proj_size=3)
    matches_eager(layer, (sequences(layer, length, 2), state), backend=backend)


def test_no_batch_axis():
    matches_eager(nn.GRU(5, 9), (torch.randn(6, 5), torch.randn(1, 9)))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_nan_and_infinity_stay_in_their_sequence(kind):
    x = torch.randn(4, 3, 5)
    x[1, 0, 2], x[2, 1, 0] = torch.nan, torch.inf
    matches_eager(kind(5, 20), (torch.randn(4, 3, 5),), (x,))


def test_weights_that_are_inputs():
    def model(x, hidden, *weights):
        return torch.gru(x, hidden, weights, True, 1, 0.0, False, True, False)

    weights = [weight.detach() for weight in nn.GRU(5, 18, bidirectional=True).parameters()]
    program = matches_eager(model, (torch.randn(4, 2, 5), torch.randn(2, 2, 18), *weights))
    assert "rushlight::recurrence" in kernels_of(program)


def test_an_exported_program():
    layer, x = nn.LSTM(5, 8, batch_first=True).eval(), torch.randn(2, 4, 5)
    program = rushlight.export(torch.export.export(layer, (x,)))
    assert "rushlight::recurrence" in kernels_of(program)
    assert_matches(rushlight.load(program.buffer)(x), layer(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_other_dtypes_are_spelled_out(dtype):
    matches_eager(nn.GRU(5, 8).to(dtype), (torch.randn(20, 2, 5, dtype=dtype),), share=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_weights_that_fit_16_bits_are_stored_so(dtype):
    layer, x = nn.LSTM(64, 128, proj_size=48).to(dtype).float(), torch.randn(3, 9, 64)
    assert len(matches_eager(layer, (x,)).buffer) < 2.3 * sum(map(torch.numel, layer.parameters()))


@pytest.mark.parametrize(
    ("mode", "bits", "error"), [("int16", 16, 1e-3), ("int8", 8, 0.03), ("int8-static", 8, 0.03), ("int4", 4, 0.25)]
)
@pytest.mark.parametrize(
    "build", [lambda: nn.LSTM(128, 200, proj_size=128), lambda: nn.GRU(128, 128, 1, bidirectional=True)]
)
def test_quantized(build, mode, bits, error):
    layer, x = build(), torch.randn(12, 2, 128)
    calibration = [(x,)] if mode == "int8-static" else None
    program = matches_eager(layer, (x,), share=error, quantize=mode, calibration=calibration)
    assert "rushlight::quantized_recurrence" in kernels_of(program)
    assert len(program.buffer) < (bits + 2) / 8 * sum(map(torch.numel, layer.parameters()))


def test_auto_keeps_its_budget():
    layer, x = nn.LSTM(64, 128, 2), torch.randn(12, 2, 64)
    program = matches_eager(layer, (x,), share=0.03, quantize="auto", max_error=0.03)
    assert "rushlight::quantized_recurrence" in kernels_of(program)


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize(
    "build",
    [lambda: nn.LSTM(8, 520, proj_size=300), lambda: nn.GRU(8, 500, bidirectional=True), lambda: nn.LSTM(8, 64)],
)
def test_every_thread_count_gives_the_same_bits(build, quantize):
    """Threads take directions, sequences or parts of each step, by the sizes."""
    layer = build()
    program = rushlight.export(layer, (torch.randn(5, 2, 8),), max_sizes={1: 100}, quantize=quantize, verify=False)
    modules = [rushlight.load(program.buffer, threads=threads) for threads in (1, 2, 3, 8)]
    for batch in 1, 3, 13, 100:
        x = torch.randn(5, batch, 8)
        first, *others = (module.run("forward", [x.numpy()]) for module in modules)
        assert_matches(first, layer(x), 0.05 if quantize else 1e-5)
        for outputs in others:
            np.testing.assert_equal(outputs, first)
