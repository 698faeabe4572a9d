"""Writes each engine's file for a model, asks eager PyTorch for the right answer, and keeps both in the cache."""

import functools
import importlib.metadata
import inspect
import pickle
import shutil
import signal
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..devkit.host import ROOT, install_once
from . import models, samples, varied_models
from .checkout import source_digest
from .engines import OURS, Engine
from .floor import count_flops
from .measure import Arrays
from .varied_models import DETECTORS, VARIED_MODELS
from .worker import in_new_process

T = TypeVar("T")
# Stands in the folder of a file that a peer could not write, and says why.
_FAILURE = "failure.txt"
# Of processor time. ExecuTorch unrolls the LSTM, and had taken 13 GB when it was stopped after seven minutes.
_MOST_EXPORT_SECONDS = 240


@dataclass(frozen=True)
class Sample:
    inputs: Arrays
    expected: Arrays
    flops: int


@functools.cache
def example_of(model: str) -> models.Example:
    import torch

    torch.manual_seed(0)
    module, inputs = (models.MODELS | models.MORE_MODELS | VARIED_MODELS | DETECTORS)[model]()
    return module.eval(), inputs


def recipe_of(engine: Engine, *, of_results: bool = False) -> str:
    """What was kept for an engine is made again when this changes."""
    root = engine.checkout.root if engine.checkout else ROOT
    if engine.maker == OURS:
        return source_digest(root, of_results=of_results)
    return " ".join(map(importlib.metadata.version, [engine.maker, *engine.tools]))


def recipe_of_model(model: str) -> str:
    """The sources that `fill` does not read. They are kept apart, so that a change to them spares the first group."""
    source = Path(varied_models.__file__)
    if model in DETECTORS:
        return source.read_text() + (ROOT / "test_models/detectors.py").read_text()
    return source.read_text() + source.with_name("seeded_networks.py").read_text() if model in VARIED_MODELS else ""


def fill(folder: Path, recipe: str, write: Callable[[], object]) -> None:
    """Calls `write` on an empty folder, unless that was filled from the same recipe, torch and models."""

    def afresh() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write()

    sources = map(inspect.getsource, [models, samples])
    install_once(folder, "\n".join([recipe, importlib.metadata.version("torch"), *sources]), afresh)


def kept(folder: Path, recipe: str, function: Callable[..., T], *arguments: object) -> T:
    """What the function gave in a new process, now or at an earlier call with the same recipe."""
    path = folder / "value.pickle"
    fill(folder, recipe, lambda: path.write_bytes(pickle.dumps(in_new_process(function, *arguments))))
    value: T = pickle.loads(path.read_bytes())
    return value


def take_sample(model: str, inputs: Arrays | None = None) -> Sample:
    import torch

    module, own_inputs = example_of(model)
    tensors = tuple(map(torch.from_numpy, inputs)) if inputs else own_inputs
    with torch.no_grad():
        outputs = module(*tensors)
        expected = [x.numpy() for x in (outputs if isinstance(outputs, list) else [outputs])]
        return Sample([x.numpy() for x in tensors], expected, count_flops((module, tensors)))


def _export(model: str, engine: Engine, path: Path) -> None:
    if engine.checkout:
        engine.checkout.use()
    example = example_of(model)
    # A peer's failure on the first group would be a fault of the installation, and must not be kept.
    if engine.maker == OURS or model not in VARIED_MODELS:
        return engine.export(example, path)
    signal.signal(signal.SIGPROF, _give_up)
    try:
        signal.setitimer(signal.ITIMER_PROF, _MOST_EXPORT_SECONDS)
        engine.export(example, path)
    except (Exception, _TooSlow) as error:
        path.with_name(_FAILURE).write_text("".join(traceback.format_exception(error)))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class _TooSlow(BaseException):
    """Not an Exception, which an exporter might catch."""


def _give_up(*_: object) -> None:
    raise _TooSlow(f"the export took over {_MOST_EXPORT_SECONDS} seconds of processor time")


def failure_of(engine: Engine, folder: Path) -> Path | None:
    """The file that says why a peer could not export the model, if it could not."""
    path = (folder / engine.file).with_name(_FAILURE)
    return path if path.exists() else None


def _write_files(model: str, engines: list[Engine], folder: Path) -> None:
    for engine in engines:
        path = folder / engine.file
        fill(path.parent, recipe_of(engine) + recipe_of_model(model), functools.partial(_export, model, engine, path))


def write_files(model: str, engines: Iterable[Engine], folder: Path) -> None:
    """One process for each checkout, which loads the model only if a file is missing or out of date."""
    engines = list(engines)
    for checkout in {engine.checkout for engine in engines}:
        in_new_process(_write_files, model, [engine for engine in engines if engine.checkout == checkout], folder)
