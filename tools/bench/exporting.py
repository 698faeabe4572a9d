"""Races `rushlight.export`, verification included, against ExecuTorch's export with XNNPACK, in processor time."""

import argparse
import tempfile
import time
from pathlib import Path

from .engines import ENGINES, OURS
from .machine import describe
from .models import MODELS
from .publish import add_publish_option, publish_table
from .race import in_new_process
from .report import table

_PAGE = Path("docs/export.md")
_DEFAULT_MODELS = ["resnet50", "minilm", "vit-base"]
_THEIRS = "executorch"


def _seconds(engine: str, model_name: str) -> float:
    import torch

    torch.set_num_threads(1)  # Idle threads would spin, and count.
    model, inputs = MODELS[model_name]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pte")
        ENGINES[engine].export(MODELS["mlp"](), path)  # So that imports do not count.
        start = time.process_time()
        ENGINES[engine].export((model.eval(), inputs), path)
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser("tools/dev bench exporting", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=_DEFAULT_MODELS, help="(default: %(default)s)")
    add_publish_option(parser, _PAGE)
    options = parser.parse_args()
    rows = []
    for model in options.models:
        ours, theirs = (in_new_process(_seconds, engine, model) for engine in (OURS, _THEIRS))
        rows.append([model, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    figures = table(["Model", "rushlight, s", "ExecuTorch, s", "Ratio"], rows, labels=1)
    publish_table(f"{describe([_THEIRS], {})}\n\n{figures}", options.publish)


if __name__ == "__main__":
    main()
