"""Resizes and crops an image to the very pixels that the model's own library would get."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import RunError
from rushlight.runtime import ops

if TYPE_CHECKING:
    from PIL.Image import Image

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # A height and a width.

# By Pillow's numbers for them.
FILTERS = "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"
# torchvision rounds its filters' weights to fewer bits than Pillow does. The runtime has its kernels.
TORCH_KERNELS = {
    "nearest": "aten::_upsample_nearest_exact2d.out",
    "lanczos": "aten::_upsample_lanczos2d_aa.out",
    "bilinear": "aten::_upsample_bilinear2d_aa.out",
    "bicubic": "aten::_upsample_bicubic2d_aa.out",
}
# Only an image that is about a thousand times as long as it is wide comes to more.
_MOST_PIXELS = 2**26


def _by_shorter_side(image: Size, size: Size) -> Size:
    longer = int(size[0] * max(image) / min(image))
    return (longer, size[0]) if image[0] > image[1] else (size[0], longer)


def _by_ratio(choose: Callable[[float, float], float]) -> Callable[[Size, Size], Size]:
    def resized(image: Size, size: Size) -> Size:
        ratio = choose(image[0] / size[0], image[1] / size[1])
        return round(image[0] / ratio), round(image[1] / ratio)

    return resized


_FITS: dict[str, Callable[[Size, Size], Size]] = {
    "none": lambda image, size: image,
    "stretch": lambda image, size: size,
    "shorter side": _by_shorter_side,
    "cover": _by_ratio(min),
    "contain": _by_ratio(max),
}
# Where a crop starts, from half of what is left over. That is negative for an image that has to be padded.
_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "down": math.floor,
    "to zero": math.trunc,
    "to even": lambda half: round(half) if half > 0 else math.trunc(half),
}


@dataclass(frozen=True)
class Geometry:
    """An image is resized to `size` in the way that `fit` names, and then cut or padded to `crop` about its centre."""

    fit: str
    size: Size
    filter: str
    by_torch: bool
    crop: Size
    rounding: str
    fill: list[int]  # For each channel: one of grey, or three of RGB.

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Geometry":
        sizes: dict[str, Any] = {key: (int(fields[key][0]), int(fields[key][1])) for key in ("size", "crop")}
        fields = {**fields, **sizes, "fill": list(bytes(list(fields["fill"])))}
        geometry = cls(**fields)
        filters = TORCH_KERNELS if geometry.by_torch else FILTERS
        is_known = geometry.fit in _FITS and geometry.rounding in _ROUNDINGS and geometry.filter in filters
        is_sized = all(min(size) > 0 and math.prod(size) <= _MOST_PIXELS for size in sizes.values())
        if not (is_known and is_sized and len(geometry.fill) in (1, 3)):
            raise ValueError(f"no image can be made with {geometry}")
        return geometry

    @property
    def mode(self) -> str:
        return "RGB" if len(self.fill) == 3 else "L"

    def apply(self, image: "Image", name: str) -> Pixels:
        """Gives [height, width, channels]."""
        height, width = (max(side, 1) for side in _FITS[self.fit]((image.height, image.width), self.size))
        if self.fit != "none" and height * width > _MOST_PIXELS:
            raise RunError(f"{name} is too narrow to be resized: it has {image.width} by {image.height} pixels")
        if not self.by_torch or (width, height) == image.size:
            resized = image.resize((width, height), FILTERS.index(self.filter))
            return self._cropped(np.atleast_3d(np.asarray(resized)))
        planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)[None]
        align_corners = [] if self.filter == "nearest" else [False]
        planes = ops.call(TORCH_KERNELS[self.filter], planes, [height, width], *align_corners, None, None, threads=1)
        return self._cropped(planes[0].transpose(1, 2, 0))

    def _cropped(self, pixels: Pixels) -> Pixels:
        starts = [_ROUNDINGS[self.rounding]((pixels.shape[axis] - self.crop[axis]) / 2) for axis in (0, 1)]
        part = pixels[max(starts[0], 0) :, max(starts[1], 0) :][: self.crop[0], : self.crop[1]]
        if part.shape[:2] == self.crop:
            return part
        padded = np.full((*self.crop, len(self.fill)), self.fill, np.uint8)
        padded[max(-starts[0], 0) :, max(-starts[1], 0) :][: part.shape[0], : part.shape[1]] = part
        return padded
