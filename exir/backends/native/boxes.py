"""Non-maximum suppression within classes."""

import torch
from torch import Tensor

from rushlight.exir.backends.native.operators import define


@define("Tensor boxes, Tensor scores, Tensor classes, float threshold, int most_moved")
def batched_nms(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float, most_moved: int) -> Tensor:
    """As in torchvision, the classes of a few boxes are moved apart, and those of many are taken in turn."""
    nms = torch.ops.torchvision.nms
    if not len(boxes):
        return classes.new_empty(0)
    if len(boxes) <= most_moved:
        return nms(boxes + (classes.to(boxes) * (boxes.max() + 1))[:, None], scores, threshold)  # type: ignore[no-any-return]
    members = [(classes == label).nonzero()[:, 0] for label in classes.unique()]
    kept = torch.cat([places[nms(boxes[places], scores[places], threshold)] for places in members]).sort().values
    return kept[scores[kept].argsort(descending=True)]


def _some_indices(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


torch.library.register_fake(batched_nms, _some_indices)
