"""A U-Net, a detector in the style of YOLO and a recurrent network, which no installed library has."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _layer(inputs: int, outputs: int, size: int = 1, stride: int = 1, unit: type[nn.Module] = nn.SiLU) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), unit())


def _two_layers(inputs: int, outputs: int, unit: type[nn.Module] = nn.SiLU) -> nn.Module:
    return nn.Sequential(_layer(inputs, outputs, 3, unit=unit), _layer(outputs, outputs, 3, unit=unit))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
        super().__init__()
        self.down = nn.ModuleList(_two_layers(a, b, nn.ReLU) for a, b in zip((3, *widths), widths, strict=False))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(_two_layers(2 * width, width, nn.ReLU) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.down:
            levels.append(block(functional.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([levels.pop(), enlarge(x)], 1))
        scores: Tensor = self.head(x)
        return scores


class _PartialStage(nn.Module):
    """Half of the channels go through the blocks. Both halves and every block's result are then joined."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, *, is_residual: bool = False) -> None:
        super().__init__()
        half, self.is_residual = outputs // 2, is_residual
        self.enter, self.leave = _layer(inputs, outputs), _layer((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(_two_layers(half, half) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.is_residual else block(parts[-1]))
        joined: Tensor = self.leave(torch.cat(parts, 1))
        return joined


class _PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = _layer(width, width // 2), _layer(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        joined: Tensor = self.leave(torch.cat(parts, 1))
        return joined


class _DetectionHead(nn.Module):
    """For each cell, its distance to each side of a box as a distribution over bins, and a score for each class."""

    def __init__(self, width: int, classes: int, bins: int = 16) -> None:
        super().__init__()
        self.bins = bins
        self.sides = nn.Sequential(_two_layers(width, 4 * bins), nn.Conv2d(4 * bins, 4 * bins, 1))
        self.scores = nn.Sequential(_two_layers(width, classes), nn.Conv2d(classes, classes, 1))

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        chances = self.sides(x).reshape(batch, 4, self.bins, -1).softmax(2)
        before, after = (chances * torch.arange(float(self.bins))[:, None]).sum(2).chunk(2, 1)
        cells = torch.meshgrid(torch.arange(width) + 0.5, torch.arange(height) + 0.5, indexing="xy")
        centres = torch.stack(cells).flatten(1)
        corners = torch.cat([centres - before, centres + after], 1) / width
        return torch.cat([corners, self.scores(x).flatten(2).sigmoid()], 1)


class Detector(nn.Module):
    """Of about YOLOv8n's size. Gives each cell's box and scores, at three scales, before non-maximum suppression."""

    def __init__(self, classes: int = 80) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Module:
            return nn.Sequential(_layer(width // 2, width, 3, 2), _PartialStage(width, width, depth, is_residual=True))

        self.fine = nn.Sequential(_layer(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.middle = stage(128, 2)
        self.coarse = nn.Sequential(stage(256, 1), _PoolingPyramid(256))
        self.top_down = nn.ModuleList([_PartialStage(384, 128), _PartialStage(192, 64)])
        self.shrink = nn.ModuleList([_layer(64, 64, 3, 2), _layer(128, 128, 3, 2)])
        self.bottom_up = nn.ModuleList([_PartialStage(192, 128), _PartialStage(384, 256)])
        self.heads = nn.ModuleList(_DetectionHead(width, classes) for width in (64, 128, 256))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.top_down[0](torch.cat([functional.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.top_down[1](torch.cat([functional.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.bottom_up[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.bottom_up[1](torch.cat([self.shrink[1](middle), coarse], 1))
        return torch.cat([head(scale) for head, scale in zip(self.heads, (fine, middle, coarse), strict=True)], 2)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(64, 128, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        steps: Tensor = self.lstm(x)[0]
        return steps
