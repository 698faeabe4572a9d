"""Non-maximum suppression, against its definition."""

import numpy as np
import pytest

from rushlight.runtime import ops


def overlap(a, b):
    shared = np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


@pytest.mark.parametrize("count", [0, 1, 150])
@pytest.mark.parametrize("threshold", [0.0, 0.3, 1.0])
def test_keeps_the_best_of_boxes_that_overlap(count, threshold):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 10, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(1, 6, (count, 2))]).astype(np.float32)
    scores = random.integers(0, 20, count).astype(np.float32)  # With ties, which the earlier box wins.
    kept = []
    for index in np.argsort(-scores, kind="stable"):
        if all(overlap(boxes[index], boxes[better]) <= threshold for better in kept):
            kept.append(index)
    np.testing.assert_array_equal(
        ops.call("torchvision::nms.out", boxes, scores, threshold), np.int64(kept), strict=True
    )
