"""Small random models, on which a bad fusion, layout or memory plan shows as a disagreement."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from rushlight.exir.tests.matching import BACKENDS, matches_eager

SIDE = 6  # Of every axis but the batch, so that any value fits any step.


class Step(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, a, b):
        return self.function(a, b, *self.layers)


def layer(make):
    return lambda: Step(lambda a, b, own: own(a), make())


def plain(function):
    return lambda: Step(function)


def batch_norm():
    norm = nn.BatchNorm2d(SIDE)
    for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def overwrite(a, b):
    a = a.clone()
    a[:, 1:3] = b[:, 2:4]
    return a


STEPS = {
    "conv": layer(lambda: nn.Conv2d(SIDE, SIDE, 3, padding=1)),
    "pointwise": layer(lambda: nn.Conv2d(SIDE, SIDE, 1, bias=False)),
    "depthwise": layer(lambda: nn.Conv2d(SIDE, SIDE, 3, padding=1, groups=SIDE)),
    "grouped": layer(lambda: nn.Conv2d(SIDE, SIDE, 3, padding=2, dilation=2, groups=2)),
    "linear": layer(lambda: nn.Linear(SIDE, SIDE)),
    "batch_norm": layer(batch_norm),
    "layer_norm": layer(lambda: nn.LayerNorm(SIDE, eps=0.1)),
    "group_norm": layer(lambda: nn.GroupNorm(2, SIDE, eps=0.1)),
    "max_pool": layer(lambda: nn.MaxPool2d(3, 1, 1)),
    "avg_pool": layer(lambda: nn.AvgPool2d(3, 1, 1)),
    **{name: layer(getattr(nn, name)) for name in ["ReLU", "ReLU6", "GELU", "SiLU", "Tanh", "Hardswish", "LeakyReLU"]},
    "add": plain(lambda a, b: a + b),
    "add_scaled": plain(lambda a, b: torch.add(a, b, alpha=-0.5)),
    "affine": plain(lambda a, b: 1 - a * 0.5),
    "gate": plain(lambda a, b: a * b.mean((2, 3), keepdim=True).sigmoid()),
    "product": plain(lambda a, b: a.tanh() @ b),
    "attention": plain(lambda a, b: functional.scaled_dot_product_attention(a, b, b, is_causal=True)),
    "spelled_attention": plain(lambda a, b: (a @ b.mT / 3).softmax(-1) @ b),
    "channels_last": plain(lambda a, b: a.permute(0, 2, 3, 1)),
    "channels_first": plain(lambda a, b: a.permute(0, 3, 1, 2)),
    "transpose": plain(lambda a, b: a.mT),
    "shuffle": plain(lambda a, b: a.unflatten(1, (2, 3)).transpose(1, 2).flatten(1, 2)),
    "cat": plain(lambda a, b: torch.cat([a[:, ::2], b.chunk(2, 1)[1]], 1)),
    "expand": plain(lambda a, b: a[:, :, 1:2].expand_as(b)),
    "pad": plain(lambda a, b: functional.pad(a, (1, -1, 0, 0))),
    "overwrite": plain(overwrite),
}


class RandomModel(nn.Module):
    def __init__(self, steps, outputs):
        super().__init__()
        self.steps = nn.ModuleList(STEPS[name]() for name, _, _ in steps)
        self.wiring, self.outputs = [(a, b) for _, a, b in steps], outputs

    def forward(self, x):
        values = [x]
        for step, sources in zip(self.steps, self.wiring, strict=True):
            values.append(step(*(values[-1 - back % len(values)] for back in sources)))
        return [values[-1 - back % len(values)] for back in [0, *self.outputs]]


STEP = st.tuples(st.sampled_from(sorted(STEPS)), st.sampled_from([0, 0, 0, 1]), st.integers(0, 4))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(STEP, min_size=4, max_size=12), st.lists(st.integers(1, 8), max_size=2), st.booleans())
def test_both_backends_agree_with_eager(steps, outputs, is_dynamic):
    torch.manual_seed(0)
    model = RandomModel(steps, outputs)
    inputs = [(torch.randn(batch, SIDE, SIDE, SIDE),) for batch in ((2, 1, 3) if is_dynamic else (2, 2))]
    for backend in BACKENDS:
        max_sizes = {0: 3} if is_dynamic else None
        matches_eager(model, inputs[0], *inputs, max_sizes=max_sizes, backend=backend, verify=False)
