"""Where a quantized file leaves a choice to the processor. Export itself verifies each operator's result."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.quantize import operators
from rushlight.exir.tests.matching import assert_matches


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Attends(nn.Module):
    def __init__(self, returns_attended=False):
        super().__init__()
        self.qkv, self.out, self.returns_attended = nn.Linear(64, 192), nn.Linear(64, 64), returns_attended

    def forward(self, x, mask):
        query, key, value = self.qkv(x).unflatten(2, [3, 2, 32]).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, mask[:, None, None]).transpose(1, 2).flatten(2)
        return (self.out(attended), attended) if self.returns_attended else self.out(attended)


def padded_batch():
    return torch.randn(2, 150, 64), torch.arange(150) < torch.tensor([[150], [41]])


@pytest.mark.parametrize(
    ("mode", "model", "keep_float", "is_rounded"),
    [
        ("int8", Attends(), [], True),
        ("int4", Attends(), [], True),
        ("int16", Attends(), [], False),
        ("int8", Attends(), ["out"], False),
        ("int8", Attends(returns_attended=True), [], False),
    ],
)
def test_attention_is_rounded_only_ahead_of_8_bits(mode, model, keep_float, is_rounded):
    program = rushlight.export(model.eval(), padded_batch(), quantize=mode, keep_float=keep_float)
    assert (b"rushlight::quantized_attention" in bytes(program.buffer)) == is_rounded


def test_rounded_attention_keeps_the_error_of_the_mode():
    model, inputs = Attends().eval(), padded_batch()
    module = rushlight.load(rushlight.export(model, inputs, quantize="int8").buffer)
    with torch.no_grad():
        assert_matches(module(*inputs), model(*inputs), 0.03)


def test_verification_refuses_attention_that_is_more_than_rounded(monkeypatch):
    definition = operators.floats.attention
    monkeypatch.setattr(operators, "floats", type("Floats", (), {**vars(operators.floats)}))
    operators.floats.attention = lambda *arguments: 1.1 * definition(*arguments)
    with pytest.raises(rushlight.ExportError, match="quantized_attention"):
        rushlight.export(Attends().eval(), padded_batch(), quantize="int8")


def test_a_layer_that_is_quicker_in_float_is_expanded_at_load():
    model, x = nn.Conv2d(32, 192, 3, padding=1).eval(), torch.randn(16, 32, 24, 24)
    program = rushlight.export(model, (x,), quantize="int8")
    # Without rounding of its input, the layer is linear to the last bits.
    module, other = rushlight.load(program.buffer), torch.randn_like(x)
    assert b"adaptive" in bytes(program.buffer)
    torch.testing.assert_close(module(x) + module(other), 2 * module((x + other) / 2), rtol=0, atol=2e-4)


def test_a_layer_that_may_decode_stays_in_integers():
    sizes = ({1: torch.export.Dim("tokens", max=512)},)
    program = rushlight.export(nn.Linear(64, 64), (torch.randn(1, 40, 64),), quantize="int8", dynamic_shapes=sizes)
    assert b"bounded" in bytes(program.buffer)
    assert b"adaptive" not in bytes(program.buffer)
