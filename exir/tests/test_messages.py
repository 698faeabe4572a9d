import math
import warnings

import pytest
import torch
from torch import nn

import rushlight
from rushlight import ExportError
from rushlight.exir.tests.matching import Layers, assert_matches, matches_eager


@torch.library.custom_op("messages::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("messages::log", mutates_args=())
def log(x: torch.Tensor) -> None:
    pass


log.register_fake(lambda _: None)
log.register_effect(torch._library.effects.EffectType.ORDERED)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: m.head(x.T), r"model itself fails in head \(Linear\) at .*mat1 and mat2 shapes"),
        (lambda m, x: m.head(x.double()), r"model itself fails in head \(Linear\) at .*same dtype"),
        (lambda m, x: x[torch.tensor([9])], "model itself fails at .*out of bounds"),
        (lambda m, x: x + torch.ones(4, device="cuda"), r"write `.to\(x.device\)`"),
        (lambda m, x: [x * i for i in range(x.long().sum())], "plain Python number.*Keep it a tensor"),
        (lambda m, x: x * math.atan(x.sum()), "plain Python number.*Keep it a tensor"),
        (lambda m, x: {0: x}.get(x.long().sum().item(), x), "plain Python number"),
        (lambda m, x: x.clone().apply_(math.sin), "memory of a tensor.*torch's functions"),
        (lambda m, x: torch.FloatTensor(x.numpy()), "use torch.from_numpy"),
        (lambda m, x: opaque(x), "messages::opaque.*register_fake"),
        (lambda m, x: log(x) or x, "messages::log: there is no kernel.*custom_operators"),
        (lambda m, x: torch.cond(x.sum() > 0, x.sum, x.exp), "torch.cond rejects its arguments.*same dim"),
    ],
)
def test_a_refusal_is_short_and_has_the_users_line(function, message, capfd):
    with (
        pytest.raises(ExportError, match=message) as refusal,
        warnings.catch_warnings(action="error", category=UserWarning),
    ):
        rushlight.export(Layers(function, head=nn.Linear(4, 2)), torch.randn(3, 4))
    text = str(refusal.value)
    assert f"test_messages.py:{function.__code__.co_firstlineno}" in text
    assert len(text) < 500
    assert text.count("\n") < 4
    assert capfd.readouterr().err == ""


def test_torchs_own_error_is_the_cause():
    with pytest.raises(ExportError) as refusal:
        rushlight.export(lambda x: x * math.atan(x.sum()), torch.ones(2))
    assert "data-dependent expression" in str(refusal.value.__cause__)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(2, 2).state_dict(), "load_state_dict"),
        (lambda x: torch.distributions.Normal(x, 1), "returns a torch.distributions.normal.Normal"),
    ],
)
def test_what_has_no_line(model, message):
    with pytest.raises(ExportError, match=message):
        rushlight.export(model, torch.ones(2))


def test_printing_is_left_out():
    def model(x):
        print(f"{x.mean():.2f}")
        torch.ops.aten._print("a step")
        return x + 1

    matches_eager(model, (torch.randn(3),))


class Pair(nn.Module):
    def forward(self, source, target, extras):
        return source.sum(-1), target.sum(-1), extras["table"].sum(-1)


def test_max_sizes_by_name():
    def inputs(batch, source, target):
        return torch.randn(batch, source), torch.randn(batch, target), {"table": torch.randn(50, 2)}

    sizes = {0: 4, "source": {1: 9}, "target": {-1: 6}, "extras": {0: None}}
    for example, max_sizes in (inputs(2, 3, 3), sizes), ({"forward": inputs(2, 3, 3)}, {"forward": sizes}):
        module = rushlight.load(rushlight.export(Pair(), example, max_sizes=max_sizes).buffer)
        for run in inputs(4, 9, 1), inputs(1, 1, 6):
            assert_matches(module(*run), Pair()(*run))
        with pytest.raises(rushlight.RunError, match="target"):
            module(*inputs(2, 3, 7))


@pytest.mark.parametrize(
    ("max_sizes", "message"),
    [
        ({"x": {0: 4}}, r"names 'x', but the tensors among the inputs are \['input'\]"),
        ({"input": {-3: 4}}, "axis -3 of input"),
        ({"input": 4}, "must map axes"),
        ({"input": {0: 0}}, "at least 1"),
        ({"from_data": 0}, "from 1 to"),
    ],
)
def test_wrong_max_sizes_by_name(max_sizes, message):
    with pytest.raises(ExportError, match=message):
        rushlight.export(nn.ReLU(), torch.ones(2, 2), max_sizes=max_sizes)
