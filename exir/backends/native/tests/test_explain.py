"""What is left unfused comes with its reason."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import rushlight
from rushlight import exir
from rushlight.exir.backends.native.tests.fusion import Formula
from rushlight.exir.backends.partition import explain

X = randn(2, 4, 4, 4)
_NORMED, _NORM = (nn.Linear(4, 4), nn.BatchNorm1d(4)), "_native_batch_norm_legit_no_training"


@pytest.mark.parametrize(
    ("model", "operator", "reason"),
    [
        (Formula(lambda layer, x: (y := layer(x)).relu() @ y, nn.Linear(4, 4)), "relu", "has other uses"),
        (Formula(lambda layer, x: layer(x) * x[..., :1], nn.Linear(4, 4)), "mul", "a number for each channel"),
        (Formula(lambda x: 1 / x.sin()), "sin", "may magnify its rounding"),
        (Formula(lambda f, norm, x: norm(f(x[0, 0]).relu()), *_NORMED), _NORM, "only before its residual"),
        (Formula(lambda f, norm, x: f(norm(f(x[0, 0]))), *_NORMED), _NORM, "a scaled copy would be stored"),
        (Formula(lambda x: F.linear(x, x[0, 0])), "mm", "its weight is computed at run time"),
        (Formula(lambda x: F.conv2d(x, x)), "convolution", "its weight is computed at run time"),
        (nn.ConvTranspose2d(4, 4, 2, 2), "convolution", "so few channels in a group"),
        (nn.LayerNorm([4, 4]), "native_layer_norm", "several axes"),
        (Formula(lambda x: (x @ x).softmax(-2) @ x), "bmm", "not over the last axis"),
        (Formula(lambda x: (x @ x).sin().softmax(-1) @ x), "bmm", "more than a product with a scale and one mask"),
        (Formula(lambda x: (weights := (x @ x).softmax(-1)) @ x + weights), "bmm", "its softmax has other uses"),
        (Formula(lambda conv, x: conv(x).mean(1), nn.Conv2d(4, 4, 1)), "mean", "over the pixels"),
        (nn.Conv2d(4, 4, 1), "clone", "needs another layout"),
        (Formula(lambda x: x.double().exp()), "exp", "only float32"),
        (Formula(lambda x: x.cumsum(0)), "cumsum", "no fusion matches it"),
        (Formula(lambda x: x.argmax(0)), "argmax", "no fusion matches it"),
        (Formula(lambda layer, x: layer(x).view(-1).relu(), nn.Linear(4, 4)), "relu", "follows no layer"),
        (Formula(lambda f, norm, x: norm(F.linear(x[0, 0], f.weight, x[0, 0, 0])), *_NORMED), _NORM, "the bias of"),
        (nn.MaxPool2d(2), "max_pool2d_with_indices", "with no fused convolution"),
    ],
)
def test_the_reason(model, operator, reason):
    calls = explain(exir.lower(exir.trace(model, X)))
    assert reason in [call.reason for call in calls if call.operator.partition(".")[0] == f"aten::{operator}"][-1]


def test_fused_calls_views_and_sizes_are_not_listed():
    model = Formula(lambda layer, x: layer(x.flatten(0, 1)).relu(), nn.Linear(4, 4))
    assert explain(exir.lower(exir.trace(model, X, max_sizes={0: 9}))) == []


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_program_knows_the_module_of_each(quantize):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), nn.Softmax(1)))
    [call] = rushlight.export(model, X, quantize=quantize).unfused["forward"]
    assert (call.operator, call.source.module) == ("aten::_softmax", "1.1")
    assert call.reason == "no fusion matches it"


def test_a_backend_that_fuses_nothing_says_so():
    [call] = explain(exir.lower(exir.trace(Formula(torch.sin), X), "portable"))
    assert call.reason == 'the "portable" backend fuses nothing'
