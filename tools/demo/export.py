"""Exports a small image classifier, has run.py run the file in another process, and compares the two."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import rushlight

from ..bench.measure import TOLERANCE, median_seconds, relative_error


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 32, stride=2), convolution(32, 64, stride=2))
        self.block = nn.Sequential(convolution(64, 64), convolution(64, 64))
        self.head = nn.Linear(64, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        features = features + self.block(features)
        scores: torch.Tensor = self.head(features.mean((2, 3)))
        return scores


def main(folder: Path) -> None:
    torch.manual_seed(0)
    model = Classifier().eval()
    program_path, image_path = folder / "classifier.pte", folder / "image.npy"
    rushlight.export(model, torch.randn(1, 3, 96, 96)).save(program_path)
    print(f"Exported a small convolutional network to one file of {program_path.stat().st_size / 1e3:.0f} kB.")

    image = torch.randn(1, 3, 96, 96)
    np.save(image_path, image.numpy())
    command = [sys.executable, "-m", f"{__package__}.run", str(program_path), str(image_path)]
    result = json.loads(subprocess.check_output(command))
    print("Ran it on a new image, in a process that cannot import torch.\n")

    with torch.inference_mode():
        expected = model(image).numpy()
        eager_seconds = median_seconds(lambda: model(image))
    error = relative_error([np.array(result["scores"], np.float32)], [expected])
    seconds = result["seconds"]
    print(f"  difference from PyTorch  {error:.1e} of the largest output")
    print(f"  eager PyTorch            {eager_seconds * 1e3:.2f} ms a run")
    print(f"  rushlight                {seconds * 1e3:.2f} ms a run, {eager_seconds / seconds:.1f}× the speed")
    if error > TOLERANCE:
        sys.exit(f"The outputs should agree within {TOLERANCE:.0e}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
