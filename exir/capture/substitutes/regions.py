"""torchvision trusts the boxes that it is given, so those that export makes up could crash it or take all memory."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rushlight.exir.capture.substitutes.libraries import substituting_functions
from rushlight.exir.torch_version import check_private_parts

_POOLINGS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
# It takes memory for each pixel of a box. One may be this long, or twice as long as the image.
_LONGEST_SIDE = 1024


@contextlib.contextmanager
def checking_regions() -> Iterator[None]:
    """Such boxes are errors instead."""
    check_private_parts()
    pasting = {("torchvision.models.detection.roi_heads", "paste_mask_in_image"): _check_mask}
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library, substituting_functions(pasting):
        for name in _POOLINGS if hasattr(torch.ops.torchvision, "nms") else ():
            pool = functools.partial(_pool, getattr(torch.ops.torchvision, name).default)
            library.impl(name, pool, "ADInplaceOrView", with_keyset=True)
        yield


def _pool(op: Any, keys: Any, images: Tensor, regions: Tensor, scale: float, *options: Any) -> Any:
    if type(regions) is Tensor and type(images) is Tensor:
        if not ((regions[:, 0] > -1) & (regions[:, 0] < len(images))).all():
            raise IndexError(f"the first column of the regions must name one of the {len(images)} images")
        is_adaptive = len(options) > 2 and options[2] <= 0
        if not regions.isfinite().all():
            raise RuntimeError("a region is not finite")
        if is_adaptive:
            _check_sides(regions[:, 1:] * scale, max(images.shape[2:]))
    return op.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, images, regions, scale, *options)


def _check_mask(mask: Tensor, box: Tensor, im_h: int, im_w: int) -> Any:
    _check_sides(box, max(im_h, im_w))
    return NotImplemented


def _check_sides(boxes: Tensor, image_side: int) -> None:
    if ((boxes[..., 2:] - boxes[..., :2]).abs() > max(_LONGEST_SIDE, 2 * image_side)).any():
        raise RuntimeError("a box is far larger than its image")
