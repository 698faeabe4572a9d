"""Exports image classifiers."""

import dataclasses
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from rushlight import exir
from rushlight.errors import ExportError
from rushlight.tasks import record
from rushlight.tasks.geometry import Geometry
from rushlight.tasks.images import ImageClassifier, pixels_of
from rushlight.tasks.sources import comparing, detecting, processors, stored
from rushlight.tasks.sources.networks import ImageNetwork
from rushlight.text import pretrained
from rushlight.text.copying import float_copy

_ROWS = 4
# Heights and widths: larger and smaller than a model's, with odd and even margins.
_PROBE_SIZES = (431, 613), (700, 517), (301, 322), (23, 41), (50, 37), (300, 300)


def export_classifier(
    source: Any, processor: Any = None, labels: Sequence[str] | None = None, **options: Any
) -> exir.Program:
    model, processor, head = _load(source, processor)
    channels = _channels_of(model)
    geometry, prepare = processors.read(processor, channels)
    network = ImageNetwork(model, *processors.normalization_of(prepare, geometry)).eval()
    probes = [_probe(size).convert(geometry.mode) for size in _PROBE_SIZES]
    for probe in probes:
        if not comparing.is_close(network.normalized(_batch(probe, geometry))[0], prepare(probe), 1e-4):
            name = type(processor).__name__
            raise ExportError(f"what {name} does to an image of {probe.width} by {probe.height} can't be reproduced")
    with torch.no_grad():
        shape = network(_batch(probes[0], geometry)).shape
    if len(shape) != 2:
        raise ExportError(f"expected a logit for each label, but the model gives {list(shape)}")
    names = [*map(str, head["labels"] if labels is None else labels)] or [f"LABEL_{n}" for n in range(shape[1])]
    if len(names) != shape[1]:
        raise ExportError(f"the model has {shape[1]} outputs, but there are {len(names)} labels")
    fields = head | {"labels": names, "outputs": shape[1], "rows": _ROWS, "geometry": dataclasses.asdict(geometry)}
    metadata = record.to_metadata("classify", **fields)
    has_pipeline = isinstance(processor, transformers.BaseImageProcessor) and channels == 3 and labels is None
    if options.get("verify", True) and has_pipeline:
        ours = comparing.eager_task(ImageClassifier, network, ["pixels"], metadata)
        pipeline = transformers.pipeline("image-classification", model=model, image_processor=processor, device="cpu")
        comparing.require_same_labels(ours.classify(probes[0])[0], pipeline(probes[0], top_k=shape[1]), "an image")
    options["metadata"] = {**(options.get("metadata") or {}), **metadata}
    if options.get("calibration") is not None:
        options["calibration"] = [
            (torch.tensor(pixels[None]),) for pixels in pixels_of(options["calibration"], geometry)
        ]
    return exir.export(network, _batch(probes[:2], geometry), max_sizes={0: _ROWS}, **options)


def _batch(images: Any, geometry: Geometry) -> Tensor:
    return torch.from_numpy(np.stack(list(pixels_of(images, geometry))))


def _probe(size: tuple[int, int]) -> Image.Image:
    """Patches of colour, which a model takes for something, under noise, which shows any shift or other filter."""
    random = np.random.default_rng(size)
    patches = Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(size[::-1])
    return Image.fromarray((np.asarray(patches) + random.normal(0, 12, (*size, 3))).clip(0, 255).astype(np.uint8))


def _channels_of(model: Any) -> int:
    first = next((part for part in model.modules() if isinstance(part, nn.Conv2d)), None)
    stated = getattr(getattr(model, "config", None), "num_channels", None) or getattr(model, "in_chans", None)
    channels = stated or (1 if first is not None and first.in_channels == 1 else 3)
    if channels not in (1, 3):
        raise ExportError(f"the model takes {channels} channels, and images are decoded to 1 or 3")
    return int(channels)


def _load(source: Any, processor: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its processor, and its labels and activation."""
    if detecting.is_of_timm(source):
        return _of_timm(source, processor)
    if isinstance(source, nn.Module) and not hasattr(source, "config"):
        return float_copy(source).eval(), processor, {"labels": [], "activation": "softmax"}
    model = stored.load_model(source, transformers.AutoModelForImageClassification)
    if isinstance(processor := stored.beside(source, processor, "processor"), str | os.PathLike):
        with pretrained.reading(stored.name_of(processor), "image processor") as files:
            processor = AutoImageProcessor.from_pretrained(files, trust_remote_code=False)
    return model, processor, stored.head_of(model.config)


def _of_timm(source: Any, transform: Any) -> tuple[Any, Any, dict[str, Any]]:
    if importlib.util.find_spec("timm") is None:
        raise ExportError("it is a model of timm, which is not installed: pip install timm")
    import timm

    if isinstance(source, nn.Module):
        model = float_copy(source).eval()
    else:
        with pretrained.reading(stored.name_of(source), "model") as files:
            place = "local-dir" if Path(files).is_dir() else "hf-hub"
            model = timm.create_model(f"{place}:{files}", pretrained=True).eval()
    if not model.num_classes:
        raise ExportError("it has no classifier: its num_classes is 0")
    transform = transform or timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    labels = model.pretrained_cfg.get("label_names") or []
    if isinstance(labels, dict):
        labels = [labels.get(n, labels.get(str(n), f"LABEL_{n}")) for n in range(model.num_classes)]
    if not labels and (subset := timm.data.infer_imagenet_subset(model)):
        labels = timm.data.ImageNetInfo(subset).label_descriptions()
    return model, transform, {"labels": labels, "activation": "softmax"}
