import pytest
import torch
from torch import Tensor, nn

import rushlight
from rushlight import ExportError, exir
from rushlight.exir.tests.matching import Function, kernels_of, plan_of


@torch.library.custom_op("myapp::scale", mutates_args=())
def scale(x: Tensor, factor: float) -> Tensor:
    return x * factor


@torch.library.custom_op("myapp::halves", mutates_args=())
def halves(x: Tensor, shift: Tensor | None, axes: list[int], mode: str, flag: bool = True) -> tuple[Tensor, Tensor]:
    assert (axes, mode, flag) == ([0, 1], "floor", True)
    return (x if shift is None else x + shift) / 2, x.sum(axes).long()


@torch.library.custom_op("myapp::lying", mutates_args=())
def lying(x: Tensor) -> Tensor:
    return x.repeat(2)


@torch.library.custom_op("myapp::bump", mutates_args=["x"])
def bump(x: Tensor) -> None:
    x += 1


@torch.library.custom_op("myapp::stack", mutates_args=())
def stack(items: list[Tensor]) -> Tensor:
    return torch.stack(items)


scale.register_fake(lambda x, factor: torch.empty_like(x))
halves.register_fake(lambda x, *_: (torch.empty_like(x), x.new_empty((), dtype=torch.int64)))
lying.register_fake(torch.empty_like)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(32, 32), nn.Linear(32, 4)

    def forward(self, x):
        return self.last(scale(self.first(x).T, 2.0).T)


@pytest.mark.parametrize("backend", ["native", "portable", "xnnpack"])
@pytest.mark.parametrize("given", [[scale], [torch.ops.myapp.scale], [torch.ops.myapp.scale.default], "myapp::scale"])
def test_the_file_calls_the_apps_kernel(backend, given):
    program = rushlight.export(Scaled(), torch.randn(3, 32), max_sizes={0: 8}, backend=backend, custom_operators=given)
    assert ("myapp::scale", "out") in [(op.name, op.overload) for op in plan_of(program).operators]
    with pytest.raises(rushlight.LoadError, match=r"myapp::scale\.out"):
        rushlight.load(program.buffer)


def test_every_kind_of_argument_and_several_results():
    model = Function(lambda x: [*halves(x, None, [0, 1], "floor"), *halves(x, x.exp(), [0, 1], "floor")])
    assert kernels_of(rushlight.export(model, torch.randn(2, 3), custom_operators=[halves])).count("myapp::halves") == 2


def test_it_can_be_quantized_around():
    program = rushlight.export(Scaled(), torch.randn(3, 32), quantize="int8", custom_operators=[scale])
    assert {"myapp::scale", "rushlight::quantized_linear"} <= set(kernels_of(program))


def test_lower_takes_it_too():
    graph = exir.lower(exir.trace(Scaled(), [3, 32]), custom_operators=[scale])
    assert "myapp::scale" in kernels_of(exir.emit(graph))


def test_verification_runs_the_operator():
    with pytest.raises(ExportError, match=r"myapp::lying.*sizes \[6\] does not fit"):
        rushlight.export(Function(lying), torch.ones(3), custom_operators=[lying])


def test_an_operator_that_was_not_declared_is_refused_with_the_option():
    with pytest.raises(ExportError, match=r"myapp::scale: there is no kernel.*custom_operators"):
        rushlight.export(Scaled(), torch.randn(3, 32))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("myapp::nothing", "has registered"),
        ("scale", "has registered"),
        (len, "has registered"),
        (bump, "leave its arguments as they are"),
        (stack, r"items is List\[Tensor\]"),
    ],
)
def test_what_no_kernel_can_be(given, message):
    with pytest.raises(ExportError, match=message):
        rushlight.export(Scaled(), torch.randn(3, 32), custom_operators=[given])
