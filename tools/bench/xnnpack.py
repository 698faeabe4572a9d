"""Races XNNPACK files across the two runtimes: ExecuTorch's in rushlight, and rushlight's in ExecuTorch."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from .engines import ENGINES, OURS, Engine, export_rushlight
from .inference import race_model
from .machine import describe
from .models import MODELS
from .options import Parser
from .publish import print_and_publish, table
from .report import figures_table, wrong_outputs

_THEIRS = "executorch"
_DEFAULT_MODELS = ["mobilenetv2", "resnet18", "resnet50", "minilm", "vit-base"]
THEIRS_THERE, THEIRS_HERE = "Their file, there", "Their file, here"
PAIRINGS = {
    THEIRS_THERE: ENGINES[_THEIRS],
    THEIRS_HERE: replace(ENGINES[_THEIRS], start=ENGINES[OURS].start),
    'Our "xnnpack" file, there': Engine(
        OURS, "rushlight-xnnpack/model.pte", partial(export_rushlight, backend="xnnpack"), ENGINES[_THEIRS].start
    ),
}


def main() -> None:
    parser = Parser("xnnpack", __doc__, Path("docs/executorch.md"))
    parser.add_models(MODELS, _DEFAULT_MODELS)
    parser.add_threads()
    options = parser.parse()
    results = [result for model in options.models for result in race_model(model, PAIRINGS, options)]
    print(figures_table(results), end="\n\n")
    if wrong := wrong_outputs(results):
        sys.exit(wrong)
    crossed = list(PAIRINGS)[1:]
    rows = [
        [
            result.model,
            result.threads,
            *(result.speed(name, THEIRS_THERE) for name in crossed),
            f"{result.figures[THEIRS_HERE].growth_bytes / result.figures[THEIRS_THERE].growth_bytes:.2f}",
        ]
        for result in results
    ]
    figures = table(["Model", "Threads", *crossed, "Memory, here over there"], rows, labels=2)
    print_and_publish(options.publish, figures, describe([_THEIRS]))


if __name__ == "__main__":
    main()
