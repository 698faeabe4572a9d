"""Races ONNX Runtime on torchvision's detectors, with their own steps before and after the network."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .engines import ENGINES, OURS, Engine
from .inference import Result, export_model, race_files
from .machine import describe
from .measure import Arrays, relative_error
from .models import Example
from .options import Parser
from .publish import megabytes, milliseconds, publish, table
from .report import figures_table, wrong_outputs
from .varied_models import DETECTORS

_THEIRS = "onnxruntime"


def _trace_to_onnx(example: Example, path: Path) -> None:
    """torchvision has code of its own for this exporter, and the newer one takes none of these models."""
    import torch

    torch.onnx.export(*example, path, dynamo=False)


def _by_place(outputs: Arrays) -> Arrays:
    """Objects whose scores are all but tied may come in either order. The boxes are the first output."""
    order = outputs[0].sum(1).argsort()
    return [output[order] for output in outputs]


def _race(model: str, engines: dict[str, Engine], options: argparse.Namespace) -> Iterator[Result]:
    _, sample = export_model(model, engines, options.cache)
    for result in race_files(model, engines, options, sample, [(OURS, _THEIRS)]):
        errors = {
            name: max(relative_error(_by_place(outputs), _by_place(sample.expected)) for outputs in figures.outputs)
            for name, figures in result.figures.items()
        }
        yield replace(result, errors=errors)


def main() -> None:
    parser = Parser("detection", __doc__, Path("docs/benchmarks.md"))
    parser.add_models(DETECTORS)
    parser.add_threads()
    options = parser.parse()
    engines = {OURS: ENGINES[OURS], _THEIRS: replace(ENGINES[_THEIRS], export=_trace_to_onnx)}
    results = [result for model in options.models for result in _race(model, engines, options)]
    print(figures_table(results), end="\n\n")
    if wrong := wrong_outputs(results):
        sys.exit(wrong)
    rows = [
        [
            result.model,
            result.threads,
            milliseconds(result.figures[OURS].seconds),
            result.speed(OURS, _THEIRS),
            "{} ({})".format(*(megabytes(result.figures[name].growth_bytes) for name in engines)),
        ]
        for result in results
    ]
    figures = table(["Model", "Threads", "Latency, ms", "ONNX Runtime", "Memory, MB"], rows, labels=2)
    print(figures)
    publish(options.publish, figures, describe([_THEIRS]), option="detection")


if __name__ == "__main__":
    main()
