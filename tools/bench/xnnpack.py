"""Races XNNPACK files across the two runtimes: ExecuTorch's in rushlight, and rushlight's in ExecuTorch."""

import argparse
import dataclasses
import sys
from pathlib import Path

from .engines import ENGINES, OURS
from .machine import describe
from .measure import TOLERANCE
from .models import MODELS
from .prepare import Case, cached_file, prepare
from .publish import add_publish_option, publish_table
from .race import Figures, in_new_process, positive, race
from .report import megabytes, milliseconds, table

THEIRS = "executorch"
FIVE_MODELS = ["mobilenetv2", "resnet18", "resnet50", "minilm", "vit-base"]
# Each is a file in a runtime.
NATIVE, THEIRS_HERE = "native file, rushlight", "ExecuTorch's file, rushlight"
THEIRS_THERE, OURS_THERE = "ExecuTorch's file, ExecuTorch", '"xnnpack" file, ExecuTorch'
_RUNTIMES = {NATIVE: OURS, THEIRS_HERE: OURS, THEIRS_THERE: THEIRS, OURS_THERE: THEIRS}


def _prepare(model: str, cache: Path) -> Case:
    import torch

    import rushlight

    case = prepare(model, [OURS, THEIRS], cache)
    torch.manual_seed(0)
    delegated = cached_file(cache / model, OURS, rushlight.export(*MODELS[model](), backend="xnnpack").save, "-xnnpack")
    files = [case.files[OURS], case.files[THEIRS], case.files[THEIRS], delegated]
    return dataclasses.replace(case, files=dict(zip(_RUNTIMES, files, strict=True)))


def cross(model: str, cache: Path, threads: list[int], rounds: int) -> dict[int, dict[str, Figures]]:
    """The figures of each pairing, for each number of threads."""
    case = in_new_process(_prepare, model, cache)
    starts = {pairing: ENGINES[runtime].start for pairing, runtime in _RUNTIMES.items()}
    return {count: race(case, count, rounds, starts) for count in threads}


def main() -> int:
    parser = argparse.ArgumentParser("tools/dev bench xnnpack", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"(default: {' '.join(FIVE_MODELS)})")
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2], help="(default: 1 2)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each pairing takes (default: 3)")
    add_publish_option(parser, Path("docs/executorch.md"))
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [model for model in options.models if model not in MODELS]:
        parser.error(f"expected models among {', '.join(MODELS)}, but got {', '.join(unknown)}")

    rows, worst = [], 0.0
    for model in options.models or FIVE_MODELS:
        print(f"racing {model}", file=sys.stderr)
        for threads, figures in cross(model, options.cache, options.threads, options.rounds).items():
            times = [milliseconds(figures[pairing].latency_seconds) for pairing in _RUNTIMES]
            memory = [megabytes(figures[pairing].growth_bytes) for pairing in (THEIRS_HERE, THEIRS_THERE)]
            error = max(each.error for each in figures.values())
            rows.append([model, threads, *times, " / ".join(memory), f"{error:.1e}"])
            worst = max(worst, error)
    header = ["Model", "Threads", *(f"{pairing}, ms" for pairing in _RUNTIMES), "Growth here / there, MB", "Error"]
    text = f"{describe([THEIRS], {})}\n\n{table(header, rows, labels=2)}"
    publish_table(text, options.publish if worst <= TOLERANCE else None)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
