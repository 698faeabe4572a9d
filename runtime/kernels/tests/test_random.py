"""Random kernels give PyTorch's numbers for the same seed."""

import numpy as np
import pytest
import torch

from rushlight.runtime import ops
from rushlight.runtime.kernels.tests.eager import Closeness, assert_close

SEED = 1234


def assert_same_draws(name, args, dtype, closeness=Closeness.EXACT):
    torch.manual_seed(SEED)
    expected = getattr(torch, name.partition(".")[0])(*args, dtype=dtype)
    assert_close(ops.call(f"aten::{name}", *args, expected, seed=SEED), expected, closeness)


@pytest.mark.parametrize("sizes", [[], [0], [3, 5], [16], [7, 143], [50, 1001]], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_floats(sizes, dtype):
    assert_same_draws("rand.out", [sizes], dtype)
    assert_same_draws("randn.out", [sizes], dtype, Closeness.SUMMED)


@pytest.mark.parametrize("high", [1, 10, 2**28 - 1, 2**28, 2**40])
def test_integers(high):
    assert_same_draws("randint.out", [high, [50]], torch.int64)
    assert_same_draws("randint.low_out", [-5, high, [50]], torch.int64)


@pytest.mark.parametrize("count", [0, 1, 100])
def test_permutation(count):
    assert_same_draws("randperm.out", [count], torch.int64)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_floats_stay_below_one(dtype):
    assert ops.call("aten::rand.out", [100_000], torch.empty(0, dtype=dtype)).max() < 1


@pytest.mark.parametrize(("p", "train", "share"), [(0.25, True, 0.75), (0.25, False, 1), (1.0, None, 0)])
def test_dropout_keeps_its_share_and_scales_it(p, train, share):
    x = np.arange(1, 10_001, dtype=np.float32)
    out, mask = ops.call("aten::native_dropout.out", x, p, train, seed=SEED)
    assert mask.mean() == pytest.approx(share, abs=0.02)
    np.testing.assert_allclose(out, x * mask / (share or 1), rtol=1e-6)
