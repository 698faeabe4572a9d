"""A delegate is fused and planned at load, where there is no Python. That must keep up with the native exporter."""

import pytest
import torch
from torch import nn

import rushlight
from rushlight.runtime import _native
from rushlight.schema import container

KERNELS = [
    *(f"rushlight::{name}.out" for name in ["linear", "conv2d", "depthwise_conv2d", "separable_conv2d"]),
    *(f"aten::{name}.out" for name in ["add", "mul", "clamp", "gelu", "hardswish", "leaky_relu", "sigmoid", "tanh"]),
]


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(x + super().forward(x))


def inverted_block(channels):
    depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
    block = Residual(nn.Conv2d(4, channels, 1), nn.ReLU6(), depthwise, nn.SiLU(), nn.Conv2d(channels, 4, 1))
    return nn.Sequential(nn.MaxPool2d(3, 1, 1), block)  # So that the residual is channels-last, as within a model.


def both_files(model, *sizes):
    x = torch.randn(*sizes)
    return [rushlight.export(model.eval(), x, backend=backend).buffer for backend in ("native", "xnnpack")]


def kernels_in(file):
    """A file calls a kernel if it cannot load with one of that name that takes no arguments."""

    def calls(name):
        try:
            _native.load_with_stand_ins(file, [(name, "", list)])
        except rushlight.LoadError:
            return True
        return False

    return set(filter(calls, KERNELS))


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU, nn.SiLU, nn.Hardswish, nn.LeakyReLU, nn.Sigmoid, nn.Tanh])
def test_epilogues(activation):
    model = nn.Sequential(nn.Linear(8, 8), activation(), Residual(nn.Linear(8, 8)))
    assert [*map(kernels_in, both_files(model, 3, 8))] == [{"rushlight::linear.out"}] * 2


@pytest.mark.parametrize(
    ("height", "width", "joined"), [(64, 32, False), (65, 32, True), (128, 23, False), (128, 24, True)]
)
def test_convolutions_are_joined_at_the_same_sizes(height, width, joined):
    names = ["separable_conv2d"] if joined else ["conv2d", "depthwise_conv2d"]
    expected = {f"rushlight::{name}.out" for name in names}
    assert [*map(kernels_in, both_files(inverted_block(64), 1, 4, height, width))] == [expected] * 2


def test_results_share_memory():
    model = nn.Sequential(*(Residual(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8)) for _ in range(6)))
    native, delegated = both_files(model, 8192, 8)
    planned = sum(container.read_program(native).program.execution_plan[0].non_const_buffer_sizes)
    ends, tables = 2 * 8192 * 8 * 4, 128 * 1024
    rushlight.load(delegated, memory_limit=planned + ends + tables)
    with pytest.raises(rushlight.LoadError, match="limit"):
        rushlight.load(delegated, memory_limit=planned)
