"""Convolutions that share an input become one, and a gate on a convolution's input goes into its weights."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.backends.native.tests.fusion import Formula, kernels_of, without_copies


def branches(size, *features, second=F.relu):
    def function(*parts):
        *layers, x = parts
        return layers[2](layers[0](x).relu()) * layers[3](second(layers[1](x)))

    firsts = [nn.Conv2d(16, count, size, padding=size // 2, bias=count > 16) for count in features]
    return Formula(function, *firsts, *(nn.Conv2d(count, 8, 3, padding=1) for count in features))


@pytest.mark.parametrize("features", [(32, 16), (24, 5)], ids=str)
@pytest.mark.parametrize("size", [1, 3])
def test_convolutions_of_one_input_are_joined(size, features):
    x = torch.randn(2, 16, 12, 13)
    x[1, 3, 4, 4] = math.nan
    model = branches(size, *features)
    assert without_copies(kernels_of(model, x)) == ["conv2d"] * 3
    buffer = rushlight.export(model, x).buffer
    np.testing.assert_array_equal(*(rushlight.load(buffer, threads=count)(x) for count in (1, 3)))


def test_joined_convolutions_take_every_size_and_need_no_more_copies():
    x = torch.randn(2, 16, 9, 9)
    kernels = kernels_of(branches(1, 24, 5), x, other_inputs=(x[:1, :, :4],), max_sizes={0: 3, 2: 20})
    assert kernels == ["clone", "conv2d", "conv2d", "conv2d", "clone"]


def test_convolutions_stay_apart_if_they_differ_or_would_not_gain():
    x = torch.randn(1, 16, 9, 9)
    assert kernels_of(branches(1, 16, 16, second=F.silu), x).count("conv2d") == 4
    assert kernels_of(branches(5, 16, 16), x).count("conv2d") == 4
    assert kernels_of(branches(3, 16, 16), torch.randn(1, 16, 48, 48)).count("conv2d") == 4
    model = Formula(lambda a, b, x: a(x).cumsum(1) + b(x).cumsum(2), nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1))
    assert kernels_of(model, x).count("conv2d") == 2


def excited(size=1):
    def function(squeeze, project, x):
        return F.mish(project(squeeze(x.mean([2, 3], keepdim=True)).sigmoid() * x)) + 1

    return Formula(function, nn.Conv2d(6, 6, 1), nn.Conv2d(6, 20, size))


def gates_weights(model, x):
    kernels_of(model, x)
    return any("scales the weights" in call.reason for call in rushlight.export(model, x).unfused["forward"])


def test_a_gate_goes_into_the_weights_of_a_layer_with_many_pixels():
    x = torch.randn(1, 6, 20, 21)
    assert gates_weights(excited(), x)
    assert gates_weights(excited().bfloat16().float(), x)
    x[0, 2, 3, 4] = math.nan
    assert gates_weights(excited(), x)


@pytest.mark.parametrize(("size", "shape"), [(1, (1, 6, 9, 9)), (1, (2, 6, 20, 21)), (3, (1, 6, 40, 40))])
def test_other_gates_multiply_the_image(size, shape):
    assert not gates_weights(excited(size), torch.randn(shape))
