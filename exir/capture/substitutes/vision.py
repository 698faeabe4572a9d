"""torchvision's functions that loop over data, or whose branches would multiply the paths, and what is traced instead.

Nothing here imports torchvision. A model that uses a part of it has imported that part.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverloadPacket

from rushlight.errors import ExportError
from rushlight.exir.backends.native import boxes as box_operators
from rushlight.exir.capture.substitutes.deformable import deform_conv2d
from rushlight.exir.capture.substitutes.libraries import instead_of

# From more boxes than this, torchvision suppresses class by class.
_MOST_BOXES_MOVED = 1000


def operator_substitute(function: Any) -> Callable[..., Any] | None:
    is_deformable = isinstance(function, OpOverloadPacket) and function.__name__ == "deform_conv2d"
    return deform_conv2d if is_deformable and function is torch.ops.torchvision.deform_conv2d else None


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
    """All masks at once, an axis at a time."""
    heads: Any = sys.modules["torchvision.models.detection.roi_heads"]
    masks, scale = heads.expand_masks(masks, padding)
    boxes = heads.expand_boxes(boxes, scale).long()
    columns = _stretch_rows(masks[:, 0].mT, boxes[:, 0], boxes[:, 2], img_shape[1])
    return _stretch_rows(columns.mT, boxes[:, 1], boxes[:, 3], img_shape[0]).unsqueeze(1)


def _stretch_rows(masks: Tensor, first: Tensor, last: Tensor, pixels: int) -> Tensor:
    """Each row of the result reads only the two that eager's does, so a NaN reaches no further."""
    count, size, width = masks.shape
    places, length = torch.arange(pixels) - first[:, None], (last - first + 1)[:, None]
    step = masks.new_full((), size) / length.clamp(min=1).to(masks.dtype)
    sources = (step.double() * (places.double() + 0.5) - 0.5).to(masks.dtype).clamp(0, size - 1)
    low = sources.long()
    fraction = sources - low
    rows = torch.stack([low, torch.where(length == size, low, low + 1).clamp(max=size - 1)], -1)
    # Outside its box, a mask is a row of zeros.
    rows = torch.where(((places >= 0) & (places < length))[..., None], rows, size)
    rows = rows + (size + 1) * torch.arange(count)[:, None, None]
    table, weights = F.pad(masks, (0, 0, 0, 1)).flatten(0, 1), torch.stack([1 - fraction, fraction], -1)
    sums = F.embedding_bag(rows.flatten(0, 1), table, mode="sum", per_sample_weights=weights.flatten(0, 1))
    return sums.view(count, pixels, width)


@instead_of("torchvision.models.detection.roi_heads", "heatmaps_to_keypoints")
def _find_keypoints(maps: Tensor, rois: Tensor) -> Any:
    raise ExportError(
        "Keypoint R-CNN resizes each heat map to the size of its box, in a loop that a file can't hold. Return the "
        "heat maps, or set roi_heads.keypoint_predictor to None"
    )


@instead_of("torchvision.ops.poolers", "_infer_scale")
def _infer_scale(feature: Tensor, original_size: Sequence[Any]) -> Any:
    """The pooler keeps the scales of the first image that it sees, each a power of two."""
    return 2.0 ** round(math.log2(_typical(feature.shape[-2]) / _typical(original_size[0])))


def _typical(size: Any) -> int:
    """Its value for the example, or else its largest."""
    if isinstance(size, int):
        return size
    return int(size.node.hint or size.node.shape_env.bound_sympy(size.node.expr).upper)


def _as_new_size(value: Tensor, largest: int) -> Any:
    """The network's sizes then follow from a plain symbol, and not from arithmetic that no proof sees through."""
    size: Any = value.long().item()
    torch._check(size >= 1)
    torch._check(size <= largest)
    return size


@instead_of("torchvision.models.detection.transform", "_resize_image_and_masks")
def _resize_image(image: Tensor, least: int, most: int, target: Any = None, fixed_size: Any = None) -> Any:
    if target is not None or fixed_size is not None or all(isinstance(side, int) for side in image.shape[-2:]):
        return NotImplemented
    height, width = (torch.full((), side).double() for side in image.shape[-2:])
    scale = torch.minimum(torch.div(least, height.minimum(width)), torch.div(most, height.maximum(width)))
    sides = [_as_new_size(side * scale, most) for side in (height, width)]
    return F.interpolate(image[None], sides, mode="bilinear")[0], None


@instead_of("torchvision.models.detection.transform", "GeneralizedRCNNTransform.batch_images")
def _batch_images(self: Any, images: Sequence[Tensor], size_divisible: int = 32) -> Any:
    if all(isinstance(side, int) for image in images for side in image.shape[-2:]):
        return NotImplemented

    def padded(axis: int) -> Any:
        longest = torch.stack([torch.full((), image.shape[axis]) for image in images]).max()
        side = size_divisible * _as_new_size(-(-longest // size_divisible), -(-self.max_size // size_divisible))
        for image in images:
            torch._check(side - image.shape[axis] >= 0)
        return side

    height, width = padded(-2), padded(-1)
    return torch.stack([F.pad(x, (0, width - x.shape[-1], 0, height - x.shape[-2])) for x in images])
