"""Writes each engine's file for a model, and asks eager PyTorch for the right answer."""

import importlib.metadata
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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


def cached_file(cache: Path, engine: str, export: Callable[[Path], None], suffix: str = "") -> Path:
    """A peer's file is kept for as long as its release is the same. Ours is exported every time."""
    name = ENGINES[engine].file_name
    folder = cache / ((engine if engine == OURS else f"{engine}-{importlib.metadata.version(engine)}") + suffix)
    if engine == OURS or not folder.exists():
        draft = folder.with_name(f"{folder.name}-draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        export(draft / name)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    return folder / name


def prepare(model_name: str, engines: Sequence[str], cache: Path) -> Case:
    import torch

    torch.manual_seed(0)
    model, inputs = MODELS[model_name]()
    model.eval()
    with torch.no_grad():
        expected = model(*inputs)
        flops = count_flops((model, inputs))

    files = {
        name: cached_file(cache / model_name, name, partial(ENGINES[name].export, (model, inputs))) for name in engines
    }
    return Case([x.numpy() for x in inputs], [expected.numpy()], flops, files)
