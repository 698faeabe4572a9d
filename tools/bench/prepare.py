"""Writes each engine's file for a model, and asks eager PyTorch for the right answer."""

import importlib.metadata
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .engines import ENGINES, OURS
from .floor import count_flops
from .measure import Arrays
from .models import MODELS


@dataclass(frozen=True)
class Case:
    inputs: Arrays
    expected: Arrays
    flops: int
    # For each engine. A file is alone in its folder, but for weights that its format keeps beside it.
    files: dict[str, Path]


def prepare(model_name: str, engines: Sequence[str], cache: Path) -> Case:
    """A peer's file is kept for as long as its release is the same. Ours is exported every time."""
    import torch

    torch.manual_seed(0)
    model, inputs = MODELS[model_name]()
    model.eval()
    with torch.no_grad():
        expected = model(*inputs)
        flops = count_flops((model, inputs))

    files = {}
    for name in engines:
        engine = ENGINES[name]
        folder = cache / model_name / (name if name == OURS else f"{name}-{importlib.metadata.version(name)}")
        if name == OURS or not folder.exists():
            draft = cache / model_name / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            engine.export((model, inputs), draft / engine.file_name)
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        files[name] = folder / engine.file_name
    return Case([x.numpy() for x in inputs], [expected.numpy()], flops, files)
