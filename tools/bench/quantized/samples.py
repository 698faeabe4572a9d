"""Real sentences and photographs from installed packages, and how close two sets of results on them are."""

import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from ..measure import Arrays
from ..models import SENTENCE_ENCODERS

# These are calibrated, and judged on photographs.
CLASSIFIERS = ["resnet50"]
SENTENCES = 200
SENTENCE_TOKENS = 128
# No photograph serves both to calibrate and to judge.
CALIBRATION_PHOTOGRAPHS = [("matplotlib", "mpl-data/sample_data/grace_hopper.jpg")]
TEST_PHOTOGRAPHS = [("sklearn", "datasets/images/china.jpg"), ("sklearn", "datasets/images/flower.jpg")]
CROPS = 24
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def sentences(tokenizer_name: str) -> list[Arrays]:
    """From Python's own reference manual, each as token ids and a mask."""
    from transformers import AutoTokenizer

    prose = " ".join(" ".join(topics.values()).split())
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][A-Za-z ,;'-]{40,300}\.", prose)))
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    chosen = [found[index * len(found) // SENTENCES] for index in range(SENTENCES)]
    tokens = tokenizer(chosen, padding="max_length", max_length=SENTENCE_TOKENS, return_tensors="np")
    return [[ids[None], mask[None]] for ids, mask in zip(tokens["input_ids"], tokens["attention_mask"], strict=True)]


def crops(photographs: Sequence[tuple[str, str]]) -> list[Arrays]:
    """Seeded squares of a third of a photograph's side or more, as an ImageNet classifier takes them."""
    from PIL import Image

    random = np.random.default_rng(0)
    samples = []
    for index in range(CROPS):
        package, path = photographs[index % len(photographs)]
        with Image.open(_folder_of(package) / path) as image:
            side = int(min(image.size) * random.uniform(1 / 3, 1))
            left, top = (int(random.integers(size - side + 1)) for size in image.size)
            pixels = np.asarray(image.convert("RGB").resize((224, 224), box=(left, top, left + side, top + side)))
        normalized = (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        samples.append([np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], np.float32)])
    return samples


def calibration() -> list[Arrays]:
    return crops(CALIBRATION_PHOTOGRAPHS)


def real_inputs(model: str) -> list[Arrays]:
    if model in SENTENCE_ENCODERS:
        return sentences(SENTENCE_ENCODERS[model])
    return crops(TEST_PHOTOGRAPHS) if model in CLASSIFIERS else []


def embedding(inputs: Arrays, outputs: Arrays) -> Any:
    """The output as a new vector, or for a sentence its mean over the tokens."""
    return outputs[0][inputs[1] == 1].mean(0) if len(inputs) == 2 else outputs[0].flatten()


def mean_cosine(actual: Arrays, expected: Arrays) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.mean([a @ e / np.linalg.norm(a) / np.linalg.norm(e) for a, e in pairs]))


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent
