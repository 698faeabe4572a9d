"""Races `rushlight.export`, verification included, against ExecuTorch's export with XNNPACK, in processor time."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from .engines import ENGINES, OURS
from .machine import describe
from .models import MODELS
from .options import Parser
from .publish import print_and_publish, table
from .rounds import speed, take_rounds
from .worker import in_new_process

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


def _play_round(model: str) -> dict[str, float]:
    return {engine: in_new_process(_seconds, engine, model) for engine in (OURS, _THEIRS)}


def main() -> None:
    parser = Parser("exporting", __doc__, Path("docs/export.md"))
    parser.add_models(MODELS, _DEFAULT_MODELS)
    options = parser.parse()
    rows = []
    for model in options.models:
        ours, theirs = take_rounds(partial(_play_round, model), [(OURS, _THEIRS)], options.limits).values()
        rows.append([model, f"{statistics.geometric_mean(ours):.1f}", speed(ours, theirs)])
    figures = table(["Model", "Time, s", "Speed over ExecuTorch's"], rows, labels=1)
    print_and_publish(options.publish, figures, describe([_THEIRS]))


if __name__ == "__main__":
    main()
