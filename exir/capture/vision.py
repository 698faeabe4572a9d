"""torchvision's functions that loop over data, or whose branches would multiply the paths, and what is traced instead.

Nothing here imports torchvision. A model that uses a part of it has imported that part.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.backends.native import boxes as box_operators
from rushlight.exir.capture.deformable import deform_conv2d
from rushlight.exir.capture.libraries import instead_of

# From more boxes than this, torchvision suppresses class by class.
_MOST_BOXES_MOVED = 1000


def operator_substitute(function: Any) -> Callable[..., Any] | None:
    name = getattr(getattr(function, "overloadpacket", function), "_qualified_op_name", None)
    return deform_conv2d if name == "torchvision::deform_conv2d" else None


@instead_of("torchvision.ops.boxes", "batched_nms")
def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    return box_operators.batched_nms(boxes, scores, idxs.long(), iou_threshold, _MOST_BOXES_MOVED)


@instead_of("torchvision.models.detection._utils", "BoxCoder.decode")
def _decode(self: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Any:
    """Torchvision's asks whether there are any boxes, since it could not otherwise reshape them."""
    anchors = torch.cat(list(boxes))
    if rel_codes.ndim != 2 or isinstance(anchors.shape[0], int):
        return NotImplemented
    return self.decode_single(rel_codes, anchors).unflatten(1, (rel_codes.shape[1] // 4, 4))


@instead_of("torchvision.models.detection.roi_heads", "paste_masks_in_image")
def _paste_masks(masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1) -> Tensor:
    """Resizing a mask and placing it are linear along each axis, so each is a matrix."""
    heads: Any = sys.modules["torchvision.models.detection.roi_heads"]
    masks, scale = heads.expand_masks(masks, padding)
    boxes = heads.expand_boxes(boxes, scale).long()

    def weights(first: Tensor, last: Tensor, pixels: int, size: int) -> Tensor:
        places, length = torch.arange(pixels) - first[:, None], (last - first + 1)[:, None]
        step = masks.new_full((), size) / length.clamp(min=1).to(masks.dtype)
        sources = (step * (places.to(masks.dtype) + 0.5) - 0.5).clamp(0, size - 1)
        sources = torch.where((places >= 0) & (places < length), sources, -1)
        return (1 - (sources[:, :, None] - torch.arange(size, dtype=masks.dtype)).abs()).relu()

    down = weights(boxes[:, 1], boxes[:, 3], img_shape[0], masks.shape[2])
    across = weights(boxes[:, 0], boxes[:, 2], img_shape[1], masks.shape[3])
    return torch.bmm(down, torch.bmm(masks[:, 0], across.mT)).unsqueeze(1)


@instead_of("torchvision.ops.poolers", "_infer_scale")
def _infer_scale(feature: Tensor, original_size: Sequence[Any]) -> Any:
    """The pooler keeps the scales of the first image that it sees, which is the example."""
    height, original = (
        size.node.hint if isinstance(size, torch.SymInt) else size for size in (feature.shape[-2], original_size[0])
    )
    return 2.0 ** round(math.log2(height / original))
