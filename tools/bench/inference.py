"""Races engines on one model's files. The float32, quantized and XNNPACK races differ only in their engines."""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .checkout import Checkout
from .engines import OURS, Engine, Loader
from .measure import Arrays, relative_error
from .prepare import Sample, failure_of, kept, recipe_of_model, take_sample, write_files
from .race import Figures, race
from .rounds import Ratio, speed


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    flops: int
    # These are by engine.
    figures: dict[str, Figures]
    errors: dict[str, float]
    file_bytes: dict[str, int]

    def speed(self, name: str, over: str) -> Ratio:
        return speed(self.figures[name].round_seconds, self.figures[over].round_seconds)


def _baseline_of(name: str) -> str:
    return name.replace(OURS, "baseline")


def with_baseline(engines: Mapping[str, Engine], checkout: Checkout | None) -> dict[str, Engine]:
    """Gives each of our engines a twin from the other checkout, if there is one."""
    twins = {
        _baseline_of(name): replace(engine, file=_baseline_of(engine.file), checkout=checkout)
        for name, engine in engines.items()
        if checkout and engine.maker == OURS
    }
    return {**engines, **twins}


def pairs_among(names: list[str]) -> list[tuple[str, str]]:
    """A baseline is compared with its twin, and any other engine with the first."""
    twins = {_baseline_of(name): name for name in names if OURS in name}
    return [(twins.get(name, names[0]), name) for name in names[1:]]


def start(engine: Engine, threads: int) -> Loader:
    if engine.hold:
        engine.hold.apply()
    if engine.checkout:
        engine.checkout.use()
    return engine.start(threads)


def _contestant(engine: Engine, threads: int, path: Path, inputs: Arrays) -> Callable[[], Callable[[], Arrays]]:
    load = start(engine, threads)
    return lambda: partial(load(path), inputs)


def export_model(model: str, engines: Mapping[str, Engine], cache: Path) -> tuple[dict[str, Engine], Sample]:
    """Gives the engines that could export it, and what they are to run."""
    print(f"exporting {model}", file=sys.stderr)
    folder, able = cache / model, {}
    write_files(model, engines.values(), folder)
    for name, engine in engines.items():
        if failure := failure_of(engine, folder):
            print(f"{name} can't export {model} in the time allowed, or at all: see {failure}", file=sys.stderr)
        else:
            able[name] = engine
    return able, kept(folder / "sample", recipe_of_model(model), take_sample, model)


def race_model(model: str, engines: Mapping[str, Engine], options: argparse.Namespace) -> Iterator[Result]:
    """Gives a result for each count of threads."""
    engines, sample = export_model(model, engines, options.cache)
    return race_files(model, engines, options, sample, pairs_among(list(engines)))


def race_files(
    model: str, engines: Mapping[str, Engine], options: argparse.Namespace, sample: Sample, pairs: list[tuple[str, str]]
) -> Iterator[Result]:
    """Those that are in the cache. `pairs` names the engines whose ratio of speeds is wanted."""
    folder = options.cache / model
    files = {name: folder / engine.file for name, engine in engines.items()}
    sizes = {name: sum(f.stat().st_size for f in path.parent.glob("[!.]*")) for name, path in files.items()}
    for threads in options.threads:
        print(f"racing {model} with threads={threads}", file=sys.stderr)
        contestants = {name: partial(_contestant, engines[name], threads, files[name], sample.inputs) for name in files}
        figures = race(contestants, pairs, options.limits)
        errors = {name: max(relative_error(o, sample.expected) for o in figures[name].outputs) for name in files}
        yield Result(model, threads, sample.flops, figures, errors, sizes)
