"""Races a step of AdamW against eager PyTorch."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rushlight

from .machine import describe_machine
from .measure import median_seconds, peak_bytes
from .publish import add_publish_option, publish_table
from .race import in_new_process, positive
from .report import table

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


def _measure(make_step: Callable[..., Callable[[], float]], *arguments: object) -> tuple[float, float, float]:
    """The tenth step's loss, a step's milliseconds, and the process's peak in megabytes."""
    step = make_step(*arguments)
    loss = [step() for _ in range(10)][-1]
    return loss, median_seconds(step) * 1e3, peak_bytes() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser("tools/dev bench training", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=_MODELS, help="(default: all)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each engine takes (default: 3)")
    add_publish_option(parser, Path("docs/training.md"))
    options = parser.parse_args()
    rows = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(_export, name, Path(folder))
            for threads in (1, 2):
                engines = [(_our_step, Path(folder), threads), (_eager_step, name, threads)]
                rounds = [[in_new_process(_measure, *engine) for engine in engines] for _ in range(options.rounds)]
                ours, eager = ([*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True))
                np.testing.assert_allclose(ours[0], eager[0], atol=1e-3, err_msg=f"{name} learns otherwise")
                times = f"{ours[1]:.3g}", f"{eager[1]:.3g}", f"{eager[1] / ours[1]:.2f}×"
                rows.append([name, threads, *times, f"{ours[2]:.0f}", f"{eager[2]:.0f}"])
    header = ["Model", "Threads", "rushlight, ms", "PyTorch, ms", "Speed", "rushlight, MB", "PyTorch, MB"]
    publish_table(f"- Machine: {describe_machine()}\n\n{table(header, rows, labels=2)}", options.publish)


if __name__ == "__main__":
    main()
