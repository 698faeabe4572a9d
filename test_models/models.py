"""The models behind the fixtures. Each draws its examples after its weights, so that one seed fixes both."""

from typing import Any

import torch
from torch import Tensor, nn


class ModuleAdd(nn.Module):
    dtype = torch.float32

    def forward(self, x: Tensor, y: Tensor, alpha: float) -> Tensor:
        return torch.add(x, y, alpha=alpha)

    def examples(self) -> tuple[Any, ...]:
        return torch.randn(2, 2).to(self.dtype), torch.randn(2, 2).to(self.dtype), 1.0


class ModuleAddHalf(ModuleAdd):
    dtype = torch.float16


class ModuleLinear(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.a = torch.full((2, 2), 3.0)
        self.b = torch.full((2, 2), 2.0)

    def forward(self, x: Tensor) -> Tensor:
        return self.a * x + self.b

    def examples(self) -> tuple[Any, ...]:
        return (torch.ones(2, 2),)


class ModuleMultipleEntry(ModuleLinear):
    def forward(self, x: Tensor) -> Tensor:
        return x + self.a

    def forward2(self, x: Tensor) -> Tensor:
        return x + self.a + self.b


class ModuleSimpleTrain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.linear(x).softmax(dim=0), y)

    def examples(self) -> tuple[Any, ...]:
        return torch.randn(3), torch.tensor([1.0, 0.0, 0.0])


class ModuleIndex(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[1::2, torch.tensor([1, 2])]

    def examples(self) -> tuple[Any, ...]:
        return (torch.randn(10, 10, 10),)


class ModuleDynamicCat(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, torch.ones(1, 4)])

    def examples(self) -> tuple[Any, ...]:
        return (torch.randn(3, 4),)


class ModuleBasic(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin().max()

    def examples(self) -> tuple[Any, ...]:
        return (torch.randn(100),)


class ModuleAddMul(nn.Module):
    def forward(self, a: Tensor, x: Tensor, b: Tensor) -> Tensor:
        return a @ x + b

    def examples(self) -> tuple[Any, ...]:
        return tuple(torch.full((2, 2), value) for value in (1.0, 2.0, 3.0))
