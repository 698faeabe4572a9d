"""Races rushlight's quantized models against float32 and against the peers' int8, and measures what they lose."""

import argparse
import sys
from pathlib import Path

from ..engines import ENGINES
from ..machine import describe
from ..models import CALL_COST_MODEL, MODELS, MORE_MODELS
from ..race import in_new_process, positive, race
from .cases import cosines, prepare, variants_for
from .report import Result, publish, report
from .variants import VARIANTS

_PAGE = Path("docs/quantization.md")
_MODELS = [name for name in MODELS | MORE_MODELS if name != CALL_COST_MODEL]


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench quantized", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(_MODELS)} (default: all)")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="(default: all)")
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2], help="(default: 1 2)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each variant takes (default: 3)")
    parser.add_argument("--publish", action="store_true", help=f"write the tables and the chart into {_PAGE}")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [model for model in options.models if model not in _MODELS]:
        parser.error(f"expected models among {', '.join(_MODELS)}, but got {', '.join(unknown)}")
    return options


def main() -> None:
    options = _parse_options()
    results = []
    for model in options.models or _MODELS:
        names = variants_for(model, options.engines)
        print(f"exporting {model}", file=sys.stderr)
        case = in_new_process(prepare, model, names, options.cache)
        quality = in_new_process(cosines, model, case)
        starts = {name: VARIANTS[name].start for name in names}
        print(f"racing {model}", file=sys.stderr)
        figures = {threads: race(case, threads, options.rounds, starts) for threads in options.threads}
        sizes = {name: sum(f.stat().st_size for f in path.parent.iterdir()) for name, path in case.files.items()}
        results.append(Result(model, figures, sizes, quality))
    text = f"{describe(options.engines, {})}\n\n{report(results)}"
    print(text)
    if options.publish:
        publish(results, text, _PAGE)


if __name__ == "__main__":
    main()
