"""The fused batch norm's kernels against their definitions."""

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight.exir.backends.native import operators
from rushlight.exir.tests.matching import assert_matches, kernels_of
from rushlight.exir.tests.training.following import WithLoss, assert_follows, assert_same_weights
from rushlight.runtime import ops


@pytest.mark.parametrize("shape", [(2, 1), (700, 19), (3, 33, 5), (5, 4, 11, 13), (2, 3, 2, 1, 4)], ids=str)
@pytest.mark.parametrize("affine", [True, False])
def test_both_directions(shape, affine):
    torch.manual_seed(0)
    x, gradient = torch.randn(2, *shape)
    weight, bias = torch.randn(2, shape[1]) if affine else (None, None)
    expected = operators.batch_norm(x, weight, bias, 0.1)
    assert_matches(ops.call("rushlight::batch_norm.out", x, weight, bias, 0.1), expected, 1e-5)
    arguments = x, weight, gradient, expected[1], (expected[2] + 0.1).rsqrt()
    gradients = ops.call("rushlight::batch_norm_backward.out", *arguments)
    assert_matches(gradients, operators.batch_norm_backward(*arguments), 1e-5)


def test_a_large_mean_does_not_cancel_the_variance():
    x = np.random.default_rng(0).normal(1e4, 1, (1000, 3)).astype(np.float32)
    variance = ops.call("rushlight::batch_norm.out", x, None, None, 0.0)[2]
    np.testing.assert_allclose(variance, x.astype(float).var(0), rtol=1e-3)


@pytest.mark.parametrize(("shape", "channels"), [((4,), 4), ((0, 3), 3), ((4, 3), 2)])
def test_arguments_that_do_not_fit_are_refused(shape, channels):
    with pytest.raises(rushlight.RunError):
        ops.call("rushlight::batch_norm.out", np.ones(shape, np.float32), np.ones(channels, np.float32), None, 0.1)


def test_statistics_that_cancel_out_pass_verification():
    torch.manual_seed(0)
    layers = [layer for _ in range(6) for layer in (nn.Linear(40, 40, bias=False), nn.BatchNorm1d(40))]
    model, batch = WithLoss(nn.Sequential(*layers)), (torch.randn(3, 40), torch.arange(3))
    assert_follows(rushlight.export_training(model, batch), model, [batch], atol=1e-3)


def test_it_is_used_for_a_dynamic_batch():
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2), nn.Conv2d(4, 2, 2)]
    model = WithLoss(nn.Sequential(*convolutions), nn.functional.mse_loss)
    batches = [(torch.randn(size, 3, 8, 8), torch.randn(size, 2, 2, 2)) for size in (3, 1, 6)]
    program = rushlight.export_training(model, batches[0], max_sizes={0: 6})
    assert {"rushlight::batch_norm", "rushlight::batch_norm_backward"} <= set(kernels_of(program))
    assert_same_weights(*assert_follows(program, model, batches, lr=0.1))
