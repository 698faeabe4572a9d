"""Projections of one input become one layer."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.tests.matching import assert_matches, kernels_of, matches_eager


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.query, self.key, self.value = nn.Linear(64, 128), nn.Linear(64, 64, bias=False), nn.Linear(64, 64)

    def forward(self, x):
        heads = (layer(x).unflatten(2, [-1, 32]).transpose(1, 2) for layer in (self.query, self.key, self.value))
        return F.scaled_dot_product_attention(*heads, enable_gqa=True)


class Twice(Projections):
    def forward(self, x):
        return super().forward(x), self.key(-x)


@pytest.mark.parametrize(("mode", "share"), [("int16", 1e-3), ("int8", 0.03), ("int4", 0.25)])
def test_three_projections_are_one_call_and_need_no_copy(mode, share):
    model, sizes = Projections().eval(), {1: 40}
    program = rushlight.export(model, (torch.randn(2, 9, 64),), quantize=mode, max_sizes=sizes)
    assert kernels_of(program).count("rushlight::quantized_linear") == 1
    assert not any("clone" in name for name in kernels_of(program)[:-1])
    assert set(program.quantization.losses) == {"query", "key", "value"}
    with torch.no_grad():
        for x in torch.randn(2, 1, 64), torch.randn(2, 40, 64):
            assert_matches(rushlight.load(program.buffer)(x), model(x), share)


@pytest.mark.parametrize(("narrowed", "layers"), [([], 1), (["query", "key", "value"], 1), (["key"], 2)])
def test_float_projections_are_joined_if_their_weights_are_stored_alike(narrowed, layers):
    model = Projections().eval()
    for name in narrowed:
        getattr(model, name).bfloat16().float()
    runs = [(torch.randn(2, length, 64),) for length in (9, 1, 40)]
    program = matches_eager(model, runs[0], *runs, max_sizes={1: 40})
    assert kernels_of(program).count("rushlight::linear") == layers
    assert not any("clone" in name for name in kernels_of(program)[:-1])


def test_a_weight_with_another_use_is_not_stored_twice():
    program = rushlight.export(Twice().eval(), (torch.randn(2, 9, 64),), quantize="int8")
    assert kernels_of(program).count("rushlight::quantized_linear") == 3
