"""Races a step of AdamW against eager PyTorch."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import rushlight

from .machine import describe
from .measure import Arrays
from .options import Parser
from .publish import megabytes, milliseconds, print_and_publish, table
from .race import race
from .rounds import speed
from .worker import in_new_process

_MODELS = ["simple-train", "mlp", "cnn", "resnet", "mobilenet", "transformer"]


def _export(name: str, folder: Path) -> None:
    from .training_models import build

    model, batch = build(name)
    rushlight.export_training(model, batch).save(folder / "model.pte")
    np.savez(folder / "batch.npz", *batch)


def _our_step(folder: Path, threads: int) -> Callable[[], float]:
    trainer = rushlight.Trainer(folder / "model.pte", rushlight.AdamW(), threads=threads)
    batch = list(np.load(folder / "batch.npz").values())
    return lambda: trainer.step(*batch)


def _eager_step(name: str, threads: int) -> Callable[[], float]:
    import torch

    from .training_models import build

    torch.set_num_threads(threads)
    model, batch = build(name)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(0)

    def step() -> float:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def _contestant(
    make_step: Callable[..., Callable[[], float]], *arguments: object
) -> Callable[[], Callable[[], Arrays]]:
    """The race's first call is the tenth step, so its loss shows whether both learn alike."""
    step = make_step(*arguments)
    for _ in range(9):
        step()
    return lambda: lambda: [np.float64(step())]


def main() -> None:
    parser = Parser("training", __doc__, Path("docs/training.md"))
    parser.add_models(_MODELS)
    parser.add_threads()
    options = parser.parse()
    rows = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(_export, name, Path(folder))
            for threads in options.threads:
                contestants = {
                    "ours": partial(_contestant, _our_step, Path(folder), threads),
                    "eager": partial(_contestant, _eager_step, name, threads),
                }
                ours, eager = race(contestants, [("ours", "eager")], options.limits).values()
                np.testing.assert_allclose(ours.outputs[0], eager.outputs[0], atol=1e-3, err_msg=f"{name}'s loss")
                ratio = speed(ours.round_seconds, eager.round_seconds)
                memory = f"{megabytes(ours.peak_bytes)} ({megabytes(eager.peak_bytes)})"
                rows.append([name, threads, milliseconds(ours.seconds), ratio, memory])
    header = ["Model", "Threads", "Step, ms", "Speed over PyTorch's", "Peak, MB (PyTorch's)"]
    print_and_publish(options.publish, table(header, rows, labels=2), describe())


if __name__ == "__main__":
    main()
