"""The scans of recurrent language models."""

import numpy as np
import pytest
import torch

import rushlight
from rushlight.exir.backends.native.linear_recurrence import linear_attention, selective_scan
from rushlight.exir.tests.matching import matches_eager

RATE = -torch.rand(4, 3, 20, generator=torch.Generator().manual_seed(0))
DECAYS = {
    "by head": lambda x: (linear_attention, x[..., :1], None),
    "delta rule": lambda x: (linear_attention, x[..., :3], x[..., 3]),
    "selective": lambda x: (selective_scan, x, RATE),
}


def scanning(kind):
    def scan(x, state):
        """Its operands are views with gaps."""
        operator, *decay = DECAYS[kind](x.sigmoid())
        return operator(x[:, :, :2, :3], x[:, :, 2:, 3:6].tanh() / 2, x, state.mT, *decay)

    return scan


def inputs(steps):
    return torch.randn(2, steps, 4, 20), torch.randn(2, 4, 20, 3)


@pytest.mark.parametrize("kind", DECAYS)
def test_any_length_and_the_same_bits_in_parts(kind):
    runs = [inputs(steps) for steps in (5, 1, 40)]
    runs[2][0][1, 30, 3, 10] = torch.nan
    sizes = {"inputs[0]": {1: 40}}
    program = matches_eager(scanning(kind), runs[0], *runs, share=1e-5, max_sizes=sizes)
    module, (x, state) = rushlight.load(program.buffer), runs[0]
    first, between = module(x[:, :1], state)
    rest, final = module(x[:, 1:], between.mT)
    for parts, whole in zip((np.concatenate([first, rest], 1), final), module(x, state), strict=True):
        np.testing.assert_array_equal(parts, whole)
