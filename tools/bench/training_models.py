"""The seeded models of the training benchmark, each with a batch."""

import torch
from torch import Tensor, nn

from rushlight.test_models.models import ModuleSimpleTrain


class _Classifier(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.layers(x).flatten(0, -2), labels.flatten())


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        branch: Tensor = super().forward(input)  # type: ignore[no-untyped-call, unused-ignore]
        return input + branch


def _unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _block(width: int, inverted: bool) -> nn.Module:
    if not inverted:
        return _Residual(_unit(width, width), _unit(width, width))
    wide = 4 * width
    return _Residual(_unit(width, wide, 1), _unit(wide, wide, groups=wide), _unit(wide, width, 1))


def build(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    torch.manual_seed(0)
    if name == "simple-train":
        simple = ModuleSimpleTrain()
        return simple, simple.examples()
    if name == "mlp":
        model = _Classifier(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
        return model, (torch.randn(64, 784), torch.randint(10, (64,)))
    if name == "transformer":
        blocks = [nn.TransformerEncoderLayer(128, 4, 512, activation="gelu", batch_first=True) for _ in range(2)]
        model = _Classifier(nn.Embedding(1000, 128), *blocks, nn.Linear(128, 1000))
        return model, (torch.randint(1000, (8, 64)), torch.randint(1000, (8, 64)))
    if name == "cnn":
        layers = [_unit(3, 16), nn.MaxPool2d(2), _unit(16, 64), nn.MaxPool2d(2)]
    else:
        inverted = name == "mobilenet"
        layers = [_unit(3, 32), _block(32, inverted), _unit(32, 64, stride=2), _block(64, inverted)]
    model = _Classifier(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    return model, (torch.randn(16, 3, 32, 32), torch.randint(10, (16,)))
