"""Reads what an image processor of transformers, or a transform of timm or torchvision, does to an image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rushlight.errors import ExportError
from rushlight.tasks.geometry import FILTERS, TORCH_KERNELS, Geometry, Size

# Gives the model's input, [channels, height, width].
Prepare = Callable[[Image.Image], Tensor]
# What these do is measured by `normalization_of`.
_TO_TENSOR = "ToTensor", "MaybeToTensor", "PILToTensor", "MaybePILToTensor", "ToImage"
_OF_LEVELS = *_TO_TENSOR, "ToPureTensor", "ConvertImageDtype", "ToDtype", "Normalize"


def read(processor: Any, channels: int) -> tuple[Geometry, Prepare]:
    transform = getattr(processor, "val_transforms", processor)  # As transformers wraps timm's.
    if hasattr(transform, "transforms"):
        return _of_transforms(transform.transforms, channels), transform
    if type(processor).__name__ == "ImageClassification":  # What torchvision's `weights.transforms()` gives.
        fit = "shorter side", _both(processor.resize_size), _filter_of(processor.interpolation)
        return Geometry(*fit, False, _both(processor.crop_size), "to even", [0] * channels), processor
    if not hasattr(processor, "image_mean") and not hasattr(processor, "do_resize"):
        raise ExportError(f"expected an image processor, or a Compose of transforms, got {type(processor).__name__}")
    return _of_processor(processor, channels), lambda image: processor(image, return_tensors="pt").pixel_values[0]


def _both(size: Any) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def _filter_of(mode: Any) -> str:
    """From Pillow's number, torchvision's enum or its name."""
    return FILTERS[mode] if isinstance(mode, int) else str(getattr(mode, "value", mode)).removesuffix("-exact")


def _of_transforms(transforms: list[Any], channels: int) -> Geometry:
    steps = [step for step in transforms if type(step).__name__ not in _OF_LEVELS]
    fit, size, filter_, by_torch, crop, fill = "none", (1, 1), "bilinear", False, None, [0] * channels
    if steps and type(steps[0]).__name__ in ("Resize", "ResizeKeepRatio"):
        resize = steps.pop(0)
        size, filter_ = _both(resize.size), _filter_of(resize.interpolation)
        by_torch = any(type(step).__name__ in _TO_TENSOR for step in transforms[: transforms.index(resize)])
        if hasattr(resize, "longest"):
            fit = "contain" if resize.longest else "cover"
        elif resize.max_size is not None:
            raise ExportError("the transform Resize with a max_size can't be reproduced")
        else:
            fit = "shorter side" if isinstance(resize.size, int) or len(resize.size) == 1 else "stretch"
    if steps and type(steps[0]).__name__ in ("CenterCrop", "CenterCropOrPad"):
        cropping = steps.pop(0)
        crop, fill = _both(cropping.size), np.broadcast_to(getattr(cropping, "fill", 0), channels).tolist()
    if steps:
        raise ExportError(f"the transform {type(steps[0]).__name__} can't be reproduced")
    return Geometry(fit, size, filter_, by_torch, _final(fit, size, crop, "the transform"), "to even", fill)


def _of_processor(processor: Any, channels: int) -> Geometry:
    name = type(processor).__name__
    # Transformers resizes with torchvision if that is installed, and else with Pillow.
    by_torch = getattr(processor, "backend", "pil") == "torchvision"
    fit, size, crop = _resizing(processor) if processor.do_resize else ("none", (1, 1), None)
    if getattr(processor, "do_center_crop", None) and processor.crop_size:
        crop = processor.crop_size["height"], processor.crop_size["width"]
    filter_ = _filter_of("bilinear" if processor.resample is None else processor.resample)
    if by_torch and filter_ not in TORCH_KERNELS:
        raise ExportError(f"{name}'s {filter_} filter can't be reproduced")
    rounding = "to zero" if by_torch else "down"
    return Geometry(fit, size, filter_, by_torch, _final(fit, size, crop, name), rounding, [0] * channels)


def _resizing(processor: Any) -> tuple[str, Size, Size | None]:
    """The fit, the size, and a crop that comes with them."""
    name, share = type(processor).__name__, getattr(processor, "crop_pct", None)
    size = {key: value for key, value in dict(processor.size).items() if value}
    if size.keys() == {"shortest_edge"}:
        side = size["shortest_edge"]
        if name.startswith("ConvNext"):
            return (
                ("shorter side", _both(int(side / share)), _both(side))
                if side < 384
                else ("stretch", _both(side), None)
            )
        return "shorter side", _both(int(256 / 224 * side if name.startswith("Levit") else side / (share or 1))), None
    if size.keys() != {"height", "width"}:
        raise ExportError(f"{name}'s size {size} can't be reproduced")
    height, width = (int(size[key] / (share or 1)) for key in ("height", "width"))
    return "shorter side" if share and height == width else "stretch", (height, width), None


def _final(fit: str, size: Size, crop: Size | None, name: str) -> Size:
    if crop is None and fit != "stretch":
        raise ExportError(f"{name} gives images of varying sizes, which can't be reproduced: it needs a centre crop")
    return crop or size


def normalization_of(prepare: Prepare, geometry: Geometry) -> tuple[list[int], Tensor, Tensor]:
    """The arguments of `ImageNetwork`. Plain colours show them, however the processor rescales, shifts and reorders."""

    def centre(colour: list[int]) -> Tensor:
        planes = prepare(Image.new(geometry.mode, geometry.crop[::-1], tuple(colour)))
        return planes[:, planes.shape[1] // 2, planes.shape[2] // 2].double()

    channels = len(geometry.fill)
    shift = centre([0] * channels)
    gains = torch.stack([centre(colour) - shift for colour in (255 * np.eye(channels, dtype=int)).tolist()], 1) / 255
    order = gains.abs().argmax(1)
    return order.tolist(), gains[torch.arange(len(order)), order].float(), shift.float()
