"""Resizing uint8 images gives exactly what eager PyTorch gives."""

import numpy as np
import pytest
import torch

from rushlight.runtime.kernels.tests.eager import Closeness, assert_matches_eager

NAMES = [
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    *(f"_upsample_{name}2d_aa" for name in ("bilinear", "bicubic", "lanczos")),
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("corners", [False, True])
def test_resizing(name, corners):
    random = np.random.default_rng(0)
    for _ in range(150):
        # With antialiasing, PyTorch gives every row of a result that is one column wide the weights of the first.
        height, width, *sizes = (
            int(random.choice([random.integers(least, 9), random.integers(least, 200)])) for least in (1, 1, 1, 2)
        )
        shape = random.integers(1, 3), random.choice([1, 3, 4, 5]), height, width
        x = torch.from_numpy(random.integers(0, 256, shape, np.uint8))
        x = [x, x // 128 * 255, x.contiguous(memory_format=torch.channels_last), x.mT.contiguous().mT][
            random.integers(4)
        ]
        factors = [
            size / side + 0.001 if random.random() < 0.2 else None for size, side in zip(sizes, shape[2:], strict=True)
        ]
        assert_matches_eager(f"aten::{name}.out", [x, sizes, corners, *factors], {}, Closeness.EXACT)
