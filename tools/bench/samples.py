"""Real inputs that need no download: photographs from installed packages, prose, and synthesized speech."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Literal

import numpy as np

from ..devkit.packages import debian_program
from .measure import Arrays

# No photograph, sentence or voice serves for both.
Use = Literal["calibration", "test"]

_COUNT = 32
_CLIPS = 8
_TOKENS = 128
_PHOTOGRAPHS = {
    "calibration": [
        "matplotlib/mpl-data/sample_data/grace_hopper.jpg",
        "skimage/data/astronaut.png",
        "skimage/data/camera.png",
        "skimage/data/coffee.png",
        "skimage/data/motorcycle_left.png",
    ],
    "test": [
        "skimage/data/chelsea.png",
        "skimage/data/rocket.jpg",
        "sklearn/datasets/images/china.jpg",
        "sklearn/datasets/images/flower.jpg",
    ],
}
_VOICES = {"calibration": ["en-us", "en-gb+f3"], "test": ["en-gb-scotland", "en-us+f2"]}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _installed(path: str) -> Path:
    spec = importlib.util.find_spec(path.split("/")[0])
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parents[1] / path


def crops(
    use: Use, mean: tuple[float, ...] = _IMAGENET_MEAN, deviation: tuple[float, ...] = _IMAGENET_DEVIATION
) -> list[Arrays]:
    """Seeded squares of a third of a photograph's side or more, as an image classifier takes them."""
    from PIL import Image

    random, paths = np.random.default_rng(0), _PHOTOGRAPHS[use]
    samples = []
    for index in range(_COUNT):
        with Image.open(_installed(paths[index % len(paths)])) as image:
            side = int(min(image.size) * random.uniform(1 / 3, 1))
            left, top = (int(random.integers(size - side + 1)) for size in image.size)
            pixels = np.asarray(image.convert("RGB").resize((224, 224), box=(left, top, left + side, top + side)))
        normalized = (pixels / 255 - mean) / deviation
        samples.append([np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], np.float32)])
    return samples


def passages(use: Use) -> list[str]:
    """Of two to six sentences of Python's reference manual."""
    prose = " ".join(" ".join(topics.values()).split())
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][A-Za-z ,;'-]{40,300}\.", prose)))
    own = found[use == "test" :: 2]
    starts = [index * len(own) // _COUNT for index in range(_COUNT)]
    return [" ".join(own[start : start + 2 + index % 5]) for index, start in enumerate(starts)]


def tokens(use: Use, tokenizer_name: str) -> list[Arrays]:
    """Each passage's ids and mask."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    found = tokenizer(passages(use), padding="max_length", truncation=True, max_length=_TOKENS, return_tensors="np")
    return [[ids[None], mask[None]] for ids, mask in zip(found["input_ids"], found["attention_mask"], strict=True)]


def spectrograms(use: Use, extractor_name: str) -> list[Arrays]:
    """Of passages that eSpeak NG reads out."""
    from scipy.io import wavfile
    from scipy.signal import resample_poly
    from transformers import AutoFeatureExtractor

    espeak, extractor = debian_program("espeak-ng", "espeak-ng"), AutoFeatureExtractor.from_pretrained(extractor_name)
    voices, samples = _VOICES[use], []
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        for index, passage in enumerate(passages(use)[:_CLIPS]):
            subprocess.run([espeak, "-v", voices[index % len(voices)], "-w", file.name, passage], check=True)
            rate, sound = wavfile.read(file.name)
            sound = resample_poly(sound / 2**15, extractor.sampling_rate, rate)
            samples.append([extractor(sound, sampling_rate=extractor.sampling_rate).input_features[0][None]])
    return samples


def in_batches(samples: list[Arrays], size: int) -> list[Arrays]:
    """The last is filled up from the start."""
    groups = ([samples[(start + i) % len(samples)] for i in range(size)] for start in range(0, len(samples), size))
    return [[np.concatenate(parts) for parts in zip(*group, strict=True)] for group in groups]
