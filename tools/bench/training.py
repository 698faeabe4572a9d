"""Races a step of AdamW against eager PyTorch.

Usage: tools/dev bench training [MODEL ...]
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rushlight

from .measure import median_seconds, peak_bytes
from .race import in_new_process

_MODELS = ["simple-train", "mlp", "cnn", "resnet", "mobilenet", "transformer"]
_ROUNDS = 3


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
    print("| Model | Threads | rushlight, ms | PyTorch, ms | rushlight, MB | PyTorch, MB |", "|---" * 6 + "|", sep="\n")
    for name in sys.argv[1:] or _MODELS:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(_export, name, Path(folder))
            for threads in (1, 2):
                engines = [(_our_step, Path(folder), threads), (_eager_step, name, threads)]
                rounds = [[in_new_process(_measure, *engine) for engine in engines] for _ in range(_ROUNDS)]
                ours, eager = ([*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True))
                np.testing.assert_allclose(ours[0], eager[0], atol=1e-3, err_msg=f"{name} learns otherwise")
                print(f"| {name} | {threads} | {ours[1]:.3g} | {eager[1]:.3g} | {ours[2]:.0f} | {eager[2]:.0f} |")


if __name__ == "__main__":
    main()
