"""Races rushlight against ExecuTorch with XNNPACK, ONNX Runtime and OpenVINO, in float32."""

import argparse
import sys
from pathlib import Path

from .engines import ENGINES, OURS
from .floor import peak_flops_per_second
from .inference import export_model, race_model, with_baseline
from .machine import describe
from .models import DEFAULT_MODELS, MODELS
from .options import Parser
from .report import publish_results, report, wrong_outputs
from .varied_models import VARIED_MODELS

_ALL = [*MODELS, *VARIED_MODELS]


def _planned_bytes(path: Path) -> int:
    from rushlight.schema.container import read_program  # Here, so that --help needs no build.

    return sum(read_program(path).program.execution_plan[0].non_const_buffer_sizes or ())


def main() -> None:
    parser = Parser("", __doc__, Path("docs/benchmarks.md"))
    parser.add_models(_ALL, DEFAULT_MODELS)
    parser.add_threads()
    parser.add_rivals()
    parser.add_argument("--export-only", action="store_true", help="export, which needs no idle machine, and stop")
    parser.add_argument("--probe", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse()
    if options.publish and (options.models != _ALL or set(options.engines) != set(ENGINES)):
        parser.error("--publish needs all models and all engines")
    if options.publish and options.export_only:
        parser.error("--publish can't go with --export-only")

    engines = with_baseline({name: ENGINES[name] for name in [OURS, *options.engines]}, options.against)
    if options.export_only:
        for model in options.models:
            export_model(model, engines, options.cache)
        return
    peaks = {threads: peak_flops_per_second(options.probe, threads) for threads in options.threads}
    results = [result for model in options.models for result in race_model(model, engines, options)]
    planned = {model: _planned_bytes(options.cache / model / ENGINES[OURS].file) for model in options.models}
    machine = describe(options.engines)
    print(machine, report(results, peaks, planned), sep="\n\n")
    if wrong := wrong_outputs(results):
        sys.exit(wrong)
    if options.publish:
        publish_results(results, peaks, machine, options.publish, Path("README.md"))


if __name__ == "__main__":
    main()
