"""Races rushlight's quantized models against float32 and against the peers' int8, and measures what they lose."""

import sys
from collections.abc import Mapping
from pathlib import Path

from ..engines import ENGINES, OURS, Engine
from ..inference import Result, race_model, start, with_baseline
from ..machine import describe
from ..measure import Arrays
from ..models import CALL_COST_MODEL, MODELS, MORE_MODELS
from ..options import Parser
from ..prepare import Sample, kept, recipe_of, take_sample, write_files
from ..publish import publish, save_chart
from ..report import figures_table
from . import samples
from .report import chart, speed_table
from .variants import FLOAT32, variants


def _embeddings(engine: Engine, path: Path, inputs: list[Arrays]) -> Arrays:
    run = start(engine, 2)(path)
    return [samples.embedding(each, run(each)) for each in inputs]


def _judge(model: str, engines: Mapping[str, Engine], folder: Path) -> tuple[Sample | None, dict[str, float]]:
    """Where there are real inputs: one of them, since a static mode is not meant for noise, and the cosines."""
    if not (inputs := kept(folder / "real-inputs", "", samples.real_inputs, model)):
        return None, {}
    print(f"exporting and judging {model}", file=sys.stderr)
    write_files(model, engines.values(), folder)
    embeddings = {
        name: kept(folder / f"{name} embeddings", recipe_of(engine), _embeddings, engine, folder / engine.file, inputs)
        for name, engine in engines.items()
        if name == FLOAT32 or "int8" in name or "int4" in name
    }
    expected = embeddings.pop(FLOAT32)
    cosines = {name: samples.mean_cosine(actual, expected) for name, actual in embeddings.items()}
    return kept(folder / "real-sample", "", take_sample, model, inputs[0]), cosines


def main() -> None:
    parser = Parser("quantized", __doc__, Path("docs/quantization.md"))
    parser.add_models(name for name in MODELS | MORE_MODELS if name != CALL_COST_MODEL)
    parser.add_threads()
    parser.add_rivals()
    parser.add_argument("--float-peers", action="store_true", help="also race the peers in float32")
    options = parser.parse()
    if options.publish and (options.against or options.float_peers):
        parser.error("--publish can't go with --against or --float-peers")

    floats = {f"{name} float32": ENGINES[name] for name in options.engines if options.float_peers}
    results: list[Result] = []
    cosines = {}
    for model in options.models:
        chosen = {name: engine for name, engine in variants(model).items() if engine.maker in [OURS, *options.engines]}
        engines = with_baseline(chosen | floats, options.against)
        sample, cosines[model] = _judge(model, engines, options.cache / model)
        results += race_model(model, engines, options, sample)
    speeds, machine = speed_table(results, cosines), describe(options.engines)
    print(machine, figures_table(results), speeds, sep="\n\n")
    if page := options.publish:
        publish(page, save_chart(chart(results, cosines), page, "Speed against error for each mode"), speeds, machine)


if __name__ == "__main__":
    main()
