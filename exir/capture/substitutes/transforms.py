"""torchvision's resizing and cropping, without their branches on an image's size. One is left: which side is longer."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rushlight.exir.capture.substitutes.libraries import instead_of

_V1, _V2 = "torchvision.transforms.functional", "torchvision.transforms.v2.functional._geometry"


def _are_fixed(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _resized(sides: Sequence[Any], size: Any, max_size: int | None) -> Any:
    size = [size] if isinstance(size, int) else size
    if size is not None and len(size) == 2:
        return list(size)
    if _are_fixed(sides):
        return sys.modules[_V1]._compute_resized_output_size(sides, size, max_size, allow_size_none=True)
    # As two paths, the result has one fixed side. As one, both would have to be planned for the narrowest image.
    is_upright = bool(sides[1] <= sides[0])
    long, short = (torch.sym_max(side, 1) for side in (sides if is_upright else sides[::-1]))
    if size is None:
        new = [max_size, torch.sym_min(max_size * short // long, max_size)]
    else:
        new = [torch.sym_max(size[0] * long // short, size[0]), size[0]]
        if max_size is not None:
            new = [torch.sym_min(new[0], max_size), torch.sym_min(max_size * size[0] // new[0], size[0])]
    return new if is_upright else new[::-1]


@instead_of(_V1, "resize")
def _resize(img: Any, size: Any, interpolation: Any = "bilinear", max_size: Any = None, antialias: Any = True) -> Any:
    if not isinstance(img, Tensor) or _are_fixed(img.shape[-2:]) or isinstance(interpolation, int):
        return NotImplemented
    mode = getattr(interpolation, "value", interpolation)
    return sys.modules[_V1].F_t.resize(img, _resized(img.shape[-2:], size, max_size), mode, antialias)


@instead_of(_V2, "resize_image")
def _resize_image(
    image: Tensor, size: Any, interpolation: Any = "bilinear", max_size: Any = None, antialias: Any = True
) -> Tensor:
    """torchvision's own also changes the strides of a channels-last image, which no file can follow."""
    mode = sys.modules[_V2]._check_interpolation(interpolation)
    mode = getattr(mode, "value", mode)
    sides = _resized(image.shape[-2:], size, max_size)
    if all(statically_known_true(new == old) for new, old in zip(sides, image.shape[-2:], strict=True)):
        return image
    images = image.flatten(0, -4) if image.ndim > 3 else image.unsqueeze(0)
    if image.dtype not in (torch.float32, torch.float64, torch.uint8):
        images = images.float()
    smooth = {} if mode.startswith("nearest") else {"align_corners": False, "antialias": bool(antialias)}
    images = F.interpolate(images, sides, mode=mode, **smooth)
    if images.is_floating_point() and image.dtype.is_signed and not image.is_floating_point():
        images = images.round()
    return images.to(image.dtype).reshape(*image.shape[:-2], *sides)


@instead_of(_V1, "center_crop")
def _center_crop(img: Any, output_size: Any) -> Any:
    if not isinstance(img, Tensor) or _are_fixed(img.shape[-2:]):
        return NotImplemented
    sizes = list(output_size) if isinstance(output_size, Sequence) else [int(output_size)]
    for axis, size in zip((-2, -1), sizes * (2 // len(sizes)), strict=True):
        side = img.shape[axis]
        excess = torch.full((), side - size)
        # Python rounds a half to the even side. An image that is too small is padded with zeros.
        places = torch.arange(size) + torch.where(excess < 0, -(-excess // 2), (excess / 2).round().long())
        inside = torch.minimum(places.clamp(min=0), excess + (size - 1))
        img = img.index_select(axis, inside)
        if not statically_known_true(side >= size):
            img = img.masked_fill((inside != places).view(-1, *[1] * (-1 - axis)), 0)
    return img


@instead_of(_V2, "center_crop_image")
def _center_crop_image(image: Tensor, output_size: Any) -> Any:
    return _center_crop(image, output_size)
