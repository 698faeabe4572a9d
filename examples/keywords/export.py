"""Trains a keyword spotter for a moment, on made-up words, and exports it in int8.

Usage: python export.py FILE.pte
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import rushlight

WORDS = 12
CHANNELS = 64
# A second of speech: 49 frames of 10 cepstral coefficients.
FEATURES = (1, 49, 10)


def layer(convolution: nn.Conv2d) -> nn.Module:
    return nn.Sequential(convolution, nn.BatchNorm2d(CHANNELS), nn.ReLU())


def spotter() -> nn.Module:
    """A DS-CNN: one convolution, then four that are depthwise separable."""
    layers = [layer(nn.Conv2d(1, CHANNELS, (10, 4), stride=2, padding=(5, 1)))]
    for _ in range(4):
        layers.append(layer(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, groups=CHANNELS)))
        layers.append(layer(nn.Conv2d(CHANNELS, CHANNELS, 1)))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS, WORDS))


def clips_of(words: Tensor) -> Tensor:
    """Each word is a spectrum that swells at a pace of its own, under noise. Put your recordings' features here."""
    spectra = torch.randn(WORDS, 1, 1, FEATURES[2], generator=torch.Generator().manual_seed(0))
    paces = (words.view(-1, 1, 1, 1) + 1) / 8
    swells = torch.sin(paces * torch.arange(FEATURES[1]).view(-1, 1))
    return spectra[words] * (1 + swells) + 0.5 * torch.randn(len(words), *FEATURES)


def trained() -> nn.Module:
    torch.manual_seed(0)
    model = spotter()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    words = torch.arange(WORDS)
    for _ in range(80):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(clips_of(words)), words))
        optimizer.step()
    return model.eval()


def export(model: nn.Module, path: Path) -> None:
    calibration = [(clip,) for clip in clips_of(torch.arange(WORDS).repeat(2)).split(1)]
    rushlight.export(model, calibration[0], quantize="int8-static", calibration=calibration).save(path)


if __name__ == "__main__":
    export(trained(), Path(sys.argv[1]))
