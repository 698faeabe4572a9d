"""Races the npm package against onnxruntime-web in a browser, in float32 and in int8."""

import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...devkit import browsers
from ...devkit.host import DevError
from ...devkit.npm import lay_out, npm_package
from ...devkit.packages import pinned_version
from ..engines import ENGINES, OURS, Engine
from ..machine import describe, features
from ..measure import TOLERANCE
from ..options import Parser
from ..prepare import write_files
from ..publish import megabytes, milliseconds, print_and_publish, table
from ..quantized.judge import answers_for
from ..quantized.variants import int8_of, variants
from ..rounds import mean_ratio
from .browser import PEER, Result, race

_MODELS = ["mobilenetv2", "resnet50", "minilm"]
_PRECISIONS = ["float32", "int8"]
# By precision, model and threads.
Results = dict[tuple[str, str, int], Result]


def _engines(model: str, precision: str) -> dict[str, Engine]:
    """The files are those of the other races."""
    if precision == "float32":
        return {name: ENGINES[name] for name in (OURS, PEER)}
    quantized = variants(model, [int8_of(model)], features())
    return {OURS: quantized[f"{OURS} {int8_of(model)}"], PEER: quantized[f"{PEER} int8"]}


def _table(results: Results) -> str:
    rows = [
        [
            *key,
            *(milliseconds(statistics.geometric_mean(result.round_seconds[name])) for name in (OURS, PEER)),
            result.speed,
            *(f"{result.errors[name]:.1e}" for name in (OURS, PEER)),
        ]
        for key, result in results.items()
    ]
    header = [
        "Precision",
        "Model",
        "Threads",
        "rushlight, ms",
        "onnxruntime-web, ms",
        "Speed",
        "Our error",
        "Its error",
    ]
    return table(header, rows, labels=2)


def _summary(results: Results, precision: str) -> str:
    speeds = [result.speed for key, result in results.items() if key[0] == precision]
    least = min(speeds, key=lambda ratio: ratio.value)
    return f"In {precision}, rushlight is {mean_ratio(speeds)} as fast as a geometric mean, and {least} at the least."


def _setting(browser: str, scripts: Mapping[str, Path]) -> str:
    ours = max(path.stat().st_size for path in scripts[OURS].glob("*.wasm"))
    theirs = (scripts[PEER] / "ort-wasm-simd-threaded.wasm").stat().st_size
    return (
        f"The larger of our two `.wasm` files has {megabytes(ours)} MB, and onnxruntime-web's has {megabytes(theirs)}. "
        f"{describe()} {browser.title()} {browsers.version(browser)}, "
        f"onnxruntime-web {pinned_version('onnxruntime-web')}."
    )


def main() -> None:
    parser = Parser("web", __doc__, Path("docs/web.md"))
    parser.add_models(_MODELS)
    parser.add_threads()
    parser.add_argument("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS, help="(default: both)")
    parser.add_argument("--export-only", action="store_true", help="build and export, which needs no idle machine")
    parser.add_argument("--browser", choices=browsers.BROWSERS, default="chromium", help="(default: %(default)s)")
    options = parser.parse()
    browsers.install(options.browser)
    results: Results = {}
    with tempfile.TemporaryDirectory() as package:
        lay_out(Path(package))
        scripts = {OURS: Path(package, "dist"), PEER: npm_package("onnxruntime-web") / "onnxruntime-web/dist"}
        for precision in options.precisions:
            for model in options.models:
                engines, folder = _engines(model, precision), options.cache / model
                write_files(model, engines.values(), folder)
                files = {name: folder / engine.file for name, engine in engines.items()}
                sample = answers_for(model, folder).sample(1)
                for threads in [] if options.export_only else options.threads:
                    print(f"racing {model} in {precision} with threads={threads}", file=sys.stderr)
                    result = race(options.browser, scripts, files, sample, threads, options.limits)
                    results[precision, model, threads] = result
                    if precision == "float32" and result.errors[OURS] > TOLERANCE:
                        raise DevError(f"{model} is off by {result.errors[OURS]:.1e}")
        if results:
            summaries = " ".join(_summary(results, precision) for precision in options.precisions)
            print_and_publish(options.publish, summaries, _table(results), _setting(options.browser, scripts))


if __name__ == "__main__":
    try:
        main()
    except DevError as error:
        sys.exit(str(error))
