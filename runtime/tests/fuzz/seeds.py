"""Writes the files that the fuzzer starts from (`seeds CORPUS FOLDER`): the corpus, hand-made programs, exports."""

import random
import sys
from pathlib import Path

import torch
from torch import nn

import rushlight
from rushlight.runtime.tests import write_files


def models():
    torch.manual_seed(0)
    images = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 3),
    )
    text = nn.Sequential(nn.Embedding(4, 8), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), nn.RMSNorm(8))
    return {"images": (images, torch.randn(2, 3, 8, 8)), "text": (text, torch.ones(2, 4, dtype=torch.int64))}


def joined(program, data):
    return program + bytes(-len(program) % 64) + data if data else program


def seeds(corpus):
    for path in corpus.glob("*/model.pte"):
        data = path.with_suffix(".ptd")
        yield path.parent.name, joined(path.read_bytes(), data.exists() and data.read_bytes())
    for write in write_files.PROGRAMS:
        yield write.__name__, joined(write().build(), write().build_data())
    for name, (model, x) in models().items():
        for kind, max_sizes in {"static": None, "dynamic": {0: 4}}.items():
            yield f"{name}_{kind}", bytes(rushlight.export(model, x, max_sizes=max_sizes, verify=False).buffer)
    choices = random.Random(0)
    for index in range(4000):
        yield f"call_{index}", choices.randbytes(128)


if __name__ == "__main__":
    corpus, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in seeds(corpus):
        (folder / name).write_bytes(content)
