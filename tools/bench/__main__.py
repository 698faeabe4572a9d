"""Races rushlight against ExecuTorch with XNNPACK, ONNX Runtime and OpenVINO, in float32."""

import argparse
import sys
from pathlib import Path

from .engines import ENGINES, OURS
from .floor import peak_flops_per_second
from .machine import describe
from .measure import TOLERANCE
from .models import DEFAULT_MODELS, MODELS
from .prepare import prepare
from .publish import publish
from .race import in_new_process, positive, race
from .report import Result, report

_PAGE = Path("docs/benchmarks.md")


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench", description=__doc__)
    parser.add_argument(
        "models", nargs="*", help=f"all, or any of {', '.join(MODELS)} (default: {' '.join(DEFAULT_MODELS)})"
    )
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="(default: all)")
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2], help="(default: 1 2)")
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each engine takes (default: 5)")
    parser.add_argument("--publish", action="store_true", help=f"write the tables and the chart into {_PAGE}")
    parser.add_argument("--probe", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.models = list(MODELS) if options.models == ["all"] else options.models or DEFAULT_MODELS
    if unknown := [model for model in options.models if model not in MODELS]:
        parser.error(f"expected models among {', '.join(MODELS)}, but got {', '.join(unknown)}")
    return options


def _planned_bytes(path: Path) -> int:
    from rushlight.schema.container import read_program  # Here, so that --help needs no build.

    return sum(read_program(path).program.execution_plan[0].non_const_buffer_sizes or ())


def main() -> int:
    options = _parse_options()
    peaks = {threads: peak_flops_per_second(options.probe, threads) for threads in options.threads}
    results = []
    for model in options.models:
        print(f"exporting {model}", file=sys.stderr)
        case = in_new_process(prepare, model, options.engines, options.cache)
        sizes = {name: sum(f.stat().st_size for f in path.parent.iterdir()) for name, path in case.files.items()}
        planned = _planned_bytes(case.files[OURS]) if OURS in case.files else 0
        for threads in options.threads:
            print(f"racing {model} with threads={threads}", file=sys.stderr)
            figures = race(case, threads, options.rounds)
            results.append(Result(model, threads, figures, case.flops / peaks[threads], sizes, planned))
    text = f"{describe(options.engines, peaks)}\n\n{report(results)}"
    print(text)
    if any(figures.error > TOLERANCE for result in results for figures in result.figures.values()):
        print(
            f"\nAn output differs from eager PyTorch's by over {TOLERANCE:.0e} of its largest value.", file=sys.stderr
        )
        return 1
    if options.publish:
        publish(results, text, _PAGE)
    return 0


if __name__ == "__main__":
    sys.exit(main())
