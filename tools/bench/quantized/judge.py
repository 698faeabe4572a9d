"""How far each file's results are from eager PyTorch's, on real inputs that no export has seen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..engines import Engine
from ..inference import start
from ..measure import Arrays
from ..models import real_inputs
from ..prepare import Sample, example_of, kept, recipe_of, take_sample
from ..samples import in_batches


@dataclass(frozen=True)
class Error:
    """The norm of the difference over the norm of the float32 result."""

    overall: float
    # Of a single input.
    worst: float


@dataclass(frozen=True)
class Answers:
    inputs: list[Arrays]
    # Each has the one output, with a batch of 1.
    expected: list[Arrays]
    flops: int

    def sample(self, batch: int) -> Sample:
        """What a race runs."""
        return Sample(in_batches(self.inputs, batch)[0], in_batches(self.expected, batch)[0], batch * self.flops)


def error_of(actual: list[Arrays], expected: list[Arrays]) -> Error:
    """Both are in the same batches. Infinite for a NaN."""
    rows, exact = (np.concatenate([x.reshape(len(x), -1) for [x] in each], dtype=float) for each in (actual, expected))
    distances, norms = np.linalg.norm(rows - exact, axis=1), np.linalg.norm(exact, axis=1)
    if np.isnan(distances).any():
        return Error(math.inf, math.inf)
    return Error(float(np.linalg.norm(distances) / np.linalg.norm(norms)), float(max(distances / norms)))


def _ask_eager(model: str) -> Answers:
    import torch

    inputs, module = real_inputs(model, "test"), example_of(model)[0]
    with torch.no_grad():
        expected = [[module(*map(torch.from_numpy, each)).numpy()] for each in inputs]
    return Answers(inputs, expected, take_sample(model).flops)


def answers_for(model: str, folder: Path) -> Answers:
    return kept(folder / "answers", "", _ask_eager, model)


def _error(engine: Engine, path: Path, answers: Answers, batch: int) -> Error:
    run = start(engine, 1)(path)
    actual = [[output.copy() for output in run(inputs)] for inputs in in_batches(answers.inputs, batch)]
    return error_of(actual, in_batches(answers.expected, batch))


def judge(engines: Mapping[str, Engine], folder: Path, answers: Answers, batch: int) -> dict[str, Error]:
    """A peer's error can depend on the instructions that it uses, so a held engine is judged apart."""
    errors = {}
    for name, engine in engines.items():
        place = folder / f"error of {name}, batch {batch}{', held' * bool(engine.hold)}"
        recipe = f"{engine.file} {recipe_of(engine, of_results=True)}"
        errors[name] = kept(place, recipe, _error, engine, folder / engine.file, answers, batch)
    return errors
