"""The task whose inputs are images."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from rushlight.errors import RunError
from rushlight.runtime import Module
from rushlight.tasks.geometry import Geometry, Pixels
from rushlight.tasks.running import ModuleTask, each_of, in_groups
from rushlight.tasks.scores import Labels, check_count
from rushlight.tasks.task import Usage

# Those that are read, by Pillow's names. Its others are seldom tested, and for one it starts another program.
FORMATS = "JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "PPM", "TIFF"
SUFFIXES = ".jpg", ".jfif", ".tif", ".pgm", *(f".{name.lower()}" for name in FORMATS)
NO_PILLOW = (
    "Images need Pillow, which is not installed. "
    'Install rushlight with its `images` extra: pip install ".[images]" in a checkout.'
)


class ImageClassifier(ModuleTask):
    """Its `forward` takes uint8 [rows, height, width, channels], and rescales and normalizes them itself."""

    task = "classify"
    takes_images = True

    def __init__(self, module: Module, fields: dict[str, Any]) -> None:
        super().__init__(module, fields)
        self._geometry, self._labels = Geometry.read(fields["geometry"]), Labels(fields)
        self.labels, self._rows = list(self._labels.names), max(int(fields["rows"]), 1)

    def classify(
        self, texts_or_images: Any, *, top: int | None = None, truncate: bool = True, usage: Usage | None = None
    ) -> list[list[tuple[str, float]]]:
        check_count(top, "top")
        if usage is not None or not truncate:
            raise RunError("truncate and usage are about tokens, and this file classifies images")
        batches = in_groups(pixels_of(texts_or_images, self._geometry), self._rows)
        return [best for batch in batches for best in self._labels.best(self._run("forward", [np.stack(batch)]), top)]


def pixels_of(images: Any, geometry: Geometry) -> Iterator[Pixels]:
    if importlib.util.find_spec("PIL") is None:
        raise RunError(NO_PILLOW)
    from rushlight.tasks import pictures

    for index, source in enumerate(each_of([images] if pictures.is_one(images) else images, "an image")):
        name = pictures.name_of(source, index)
        yield geometry.apply(pictures.decoded(source, name, geometry.mode), name)
