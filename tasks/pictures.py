"""Decodes an image of any kind into upright 8-bit pixels. Importing this needs Pillow."""

import io
import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from rushlight.errors import RunError
from rushlight.tasks.images import FORMATS

_FILES = str, os.PathLike, bytes, bytearray, memoryview


def is_one(value: Any) -> bool:
    """Whether it is an image, and not several."""
    if isinstance(value, (*_FILES, Image.Image)) or hasattr(value, "read"):
        return True
    return getattr(value, "ndim", None) in (2, 3)


def name_of(source: object, index: int) -> str:
    return f"{os.fsdecode(source):.300}" if isinstance(source, str | os.PathLike) else f"image {index}"


def decoded(source: Any, name: str, mode: str) -> Image.Image:
    """As transformers' pipeline does, this follows the EXIF rotation and drops an alpha channel."""
    try:
        if isinstance(source, Image.Image):
            return _converted(ImageOps.exif_transpose(source), mode)
        if not isinstance(source, _FILES) and not hasattr(source, "read"):
            return _converted(_of_array(source), mode)
        file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
        Image.init()
        with Image.open(file, formats=[each for each in FORMATS if each in Image.OPEN]) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _converted(image, mode)
    except UnidentifiedImageError:
        reason = f"it is damaged, or is none of {', '.join(FORMATS)}"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        reason = f"it is too large: {error}"
    except MemoryError:
        raise
    except Exception as error:  # Each decoder has its own.
        reason = getattr(error, "strerror", None) or str(error)
    raise RunError(f"cannot read {name}: {reason}")


def _of_array(source: Any) -> Image.Image:
    if not hasattr(source, "__array__"):
        raise TypeError(f"expected a path, a file's bytes, a PIL image or an array, got {type(source).__name__}")
    array = np.asarray(source)
    has_axes = array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)
    if not has_axes or array.dtype.kind != "u" or array.itemsize > 2:
        wanted = "uint8 or uint16 [height, width] or [height, width, channels]"
        raise TypeError(f"expected {wanted}, got {array.dtype} {list(array.shape)}")
    array = (array >> 8).astype(np.uint8) if array.itemsize == 2 else array
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if not (image.width and image.height):
        raise ValueError("it has no pixels")
    if image.mode[0] in "IF":  # Pillow would clip these at 255, and so make a 16-bit photograph white.
        levels = np.asarray(image)
        if levels.dtype.kind == "f" or levels.min() < 0 or levels.max() >= 2**16:
            raise ValueError("its pixels are floats or have over 16 bits, so their range is unknown")
        # The mode "I" states no depth: it holds a 16-bit PGM, but also 8-bit levels that were computed as integers.
        image = _of_array(levels.astype(np.uint8 if image.mode == "I" and levels.max() < 2**8 else np.uint16))
    if image.mode == "P" and "transparency" in image.info:  # Pillow warns of the direct way.
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)
