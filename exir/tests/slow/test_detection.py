"""torchvision's `nms`, through export."""

import pytest
import torch
from torchvision import ops

from rushlight.exir.tests.matching import matches_eager

FUNCTIONS = {
    "plain": lambda boxes, scores: ops.nms(boxes, scores, 0.3),
    "after a threshold": lambda boxes, scores: boxes[ops.nms(boxes[scores > 0.5], scores[scores > 0.5], 0.3)],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_number_of_boxes_may_be_kept(name):
    torch.manual_seed(0)
    corners, scores = torch.rand(20, 2) * 10, torch.rand(20)
    boxes = torch.cat([corners, corners + 5], 1)
    runs = (boxes, scores), (boxes[:1].repeat(20, 1), scores), (boxes, scores / 4), (boxes[:1], scores[:1])
    matches_eager(FUNCTIONS[name], runs[0], *runs, max_sizes={0: 50})
