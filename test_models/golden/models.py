"""Small models that together reach every rushlight:: operator. Layers stand side by side, so errors don't add up."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rushlight.exir.backends.native import sequences
from rushlight.exir.backends.native.boxes import batched_nms


class Images(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(32, 40, 1)
        self.grouped = nn.Conv2d(32, 8, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)
        self.depthwise = nn.Conv2d(32, 32, (2, 3), padding=(0, 1), groups=32)
        self.norm = nn.BatchNorm2d(32)
        self.group_norm = nn.GroupNorm(4, 32)
        for tensor in *self.norm.parameters(), *self.group_norm.parameters():
            nn.init.normal_(tensor)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        convolved = F.relu6(self.pointwise(x)), F.hardswish(self.grouped(x)), F.silu(self.depthwise(x))
        normalized = F.leaky_relu(self.norm(x)), self.group_norm(x).tanh()
        return *convolved, *normalized, F.max_pool2d(x, 2, ceil_mode=True), x.mean([2, 3])


def separable() -> nn.Sequential:
    """Wide enough inside for its layers to be joined, on one channel of 24×24 pixels."""
    depthwise = nn.Conv2d(230, 230, (3, 2), stride=(2, 3), padding=(1, 0), groups=230)
    return nn.Sequential(nn.Conv2d(1, 230, 1), nn.SiLU(), depthwise, nn.ReLU6(), nn.Conv2d(230, 2, 1), nn.Tanh())


def enlarges() -> nn.Sequential:
    layer = nn.ConvTranspose2d(16, 18, (3, 2), (2, 3), (1, 0), output_padding=(0, 1), groups=2, dilation=(1, 2))
    return nn.Sequential(layer, nn.Tanh())


class Bytes(nn.Module):
    """With fixed ranges its sums are exact, and its activations only clamp, so that no processor rounds otherwise."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, 16, (3, 2), padding=1)
        self.depthwise = nn.Conv2d(16, 16, (5, 3), padding=(2, 1), groups=16)
        self.grouped = nn.Conv2d(32, 34, 2, dilation=2, groups=2)

    def forward(self, x: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        x = F.relu6(self.first(x))
        x = torch.cat([F.max_pool2d(self.depthwise(x) + x, 2), F.avg_pool2d(x, 2)], 1)
        return self.grouped((x * gates).clamp(0.1, 0.9)), x.mean([2, 3])


class Scaled(nn.Module):
    """Each kind of layer that has panels, with a scale to take in."""

    def __init__(self) -> None:
        super().__init__()
        self.separable = nn.Sequential(
            nn.Conv2d(1, 230, 1), nn.BatchNorm2d(230), *list(separable())[1:5], nn.BatchNorm2d(2)
        )
        self.convolution, self.linear = nn.Conv2d(1, 3, 5, stride=4), nn.Linear(24, 2)
        for norm in self.separable[1], self.separable[-1]:
            nn.init.normal_(cast(Tensor, norm.weight))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.separable(x), self.convolution(x) * 0.3, self.linear(x) * torch.tensor([0.7, -1.1])


class Tokens(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head, self.wide = nn.Embedding(20, 32), nn.Linear(32, 20), nn.Linear(32, 40)
        self.head.weight = self.table.weight
        self.layer_norm, self.rms_norm = nn.LayerNorm(32), nn.RMSNorm(32)
        for tensor in self.layer_norm.weight, self.layer_norm.bias, self.rms_norm.weight:
            nn.init.normal_(tensor)

    def forward(self, ids: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        heads = x.unflatten(2, [2, 16]).transpose(1, 2)
        attended = F.scaled_dot_product_attention(heads, heads.sin(), heads.cos(), is_causal=True)
        return self.table(ids), self.head(x), F.gelu(self.wide(x)), self.layer_norm(x), self.rms_norm(x), attended


class Attends(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(64, 40)

    def forward(self, heads: Tensor) -> Tensor:
        turned = heads * heads.cos() + torch.cat([-heads[..., 16:], heads[..., :16]], -1) * heads.sin()
        attended = F.scaled_dot_product_attention(turned, heads.sin(), heads.cos())
        return cast(Tensor, self.out(attended.transpose(1, 2).flatten(2)))


class Sequences(nn.Module):
    """Each kind of recurrent cell, and bags."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(6, 18, bidirectional=True, proj_size=5)
        self.others = nn.ModuleList([nn.GRU(6, 7), nn.RNN(6, 3), nn.RNN(6, 3, nonlinearity="relu")])
        self.sums, self.peaks = nn.EmbeddingBag(20, 5, padding_idx=7), nn.EmbeddingBag(3, 4, mode="max")

    def forward(self, x: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
        outputs, state = self.lstm(x)
        return outputs, *state, *(layer(x)[0] for layer in self.others), self.sums(ids), self.peaks(ids % 3)


class Moves(nn.Module):
    """Has layers that write into a concatenation, norms that overwrite their inputs, and a chain of copies."""

    def __init__(self) -> None:
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(2, 32, 1), nn.Conv2d(16, 16, 1)
        self.norms = nn.Sequential(nn.GroupNorm(2, 48), nn.BatchNorm2d(48))
        self.last = nn.Sequential(nn.LayerNorm(48), nn.RMSNorm(48))

    def forward(self, x: Tensor) -> Tensor:
        low, high = self.wide(x).chunk(2, 1)
        pixels = self.norms(torch.cat([low, high, self.narrow(high) + high], 1)).permute(0, 2, 3, 1)
        return cast(Tensor, self.last(F.pad(pixels, (0, 0, 0, 1)).roll(1, 1)))


class Chains(nn.Module):
    """Reaches each step of a program, alone and at the end of a layer."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.prelu, self.linear = nn.Conv2d(2, 3, 1), nn.PReLU(3), nn.Linear(5, 5)
        nn.init.normal_(self.prelu.weight)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        gates = F.silu(x) + x.sigmoid() - F.gelu(x) * F.gelu(x, approximate="tanh") + F.hardswish(x) * F.hardsigmoid(x)
        waves = x.sin() + x.cos() * x.tanh() - x.erf() * x.exp() + x.expm1() * x.relu()
        size = x.abs() + 1
        roots = size.log() + size.log1p() * size.sqrt() - size.rsqrt() / size**1.5
        chosen = torch.where((x < y) & (x <= 0.5) | (x == y), x, y)
        return gates, waves, roots, chosen, self.prelu(self.conv(x)), self.linear(x).tanh() * x


class Modulates(nn.Module):
    """Has norms with a weight for each item, a gate in a layer's weights, and convolutions that are joined."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(5)
        self.gated = nn.Conv2d(2, 3, 1)
        self.branches = nn.ModuleList(nn.Sequential(nn.Conv2d(3, 2, 1), nn.MaxPool2d(8)) for _ in range(2))

    def forward(self, x: Tensor, y: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        x = F.layer_norm(x, [5]) * (1 + y) + y
        image = self.gated(image * image.mean([2, 3], keepdim=True).sigmoid())
        return self.norm(x) * y, *(branch(image) for branch in self.branches)


class Experts(nn.Module):
    """Its sums are of small whole numbers, so that no processor rounds them to bfloat16 in another way."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randint(-4, 5, (3, 8, 24)).bfloat16())

    def forward(self, x: Tensor) -> Tensor:
        ends = torch.tensor([1, 1, 4], dtype=torch.int32)
        return F.grouped_mm(x.round().bfloat16(), self.weight, offs=ends).float()


class Suppresses(nn.Module):
    """Has few enough boxes for their classes to be moved apart, and then too many."""

    def forward(self, boxes: Tensor, scores: Tensor, classes: Tensor) -> list[Tensor]:
        return [batched_nms(boxes, scores, classes, 0.2, most_moved) for most_moved in (12, 11)]


class Totals(nn.Module):
    """Has state, control flow and a size that depends on data."""

    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.arange(4.0))

    def forward(self, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        self.total.add_(x.sum(0))
        kept = cast(int, count.item())
        torch._check(kept >= 0)
        torch._check(kept <= 4)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), self.total.narrow(0, 0, kept) * 2


class Caches(nn.Module):
    """Has the operators of a language model whose sequences can share a run."""

    def __init__(self) -> None:
        super().__init__()
        self.queries, self.sinks = nn.Embedding(20, 16), nn.Parameter(torch.randn(4))
        self.keys, self.values = nn.Parameter(torch.randn(1, 2, 8, 4)), nn.Parameter(torch.randn(1, 2, 8, 3))

    def forward(self, ids: Tensor, start: Tensor) -> tuple[Tensor, ...]:
        places = sequences.token_positions(ids, start, 8), sequences.sequence_lengths(ids, start, 8)
        query = self.queries(ids).unflatten(2, (4, 4)).transpose(1, 2)
        attended = sequences.cached_attention(query, self.keys, self.values, start, 0, 0.5, 4, 1.5, self.sinks)
        return attended, *places, sequences.wanted_rows(ids, 3)


class Loss(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 3))

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.net(x), labels)
