"""Mixtures of experts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from transformers.integrations import moe  # noqa: F401

import rushlight
from rushlight.exir.tests.matching import kernels_of, matches_eager

FALLBACK = torch.ops.transformers.grouped_mm_fallback


class Experts(nn.Module):
    def __init__(self, product, features=40, dtype=torch.float32):
        super().__init__()
        self.product, self.weight = product, nn.Parameter(torch.randn(3, features, 24).to(dtype))

    def forward(self, x, ends):
        return self.product(x.T, self.weight.mT, offs=ends)


def with_any_ends(x, weight, offs):
    """Verification makes some up."""
    return FALLBACK(x, weight, offs.clamp(0, x.shape[0]).sort().values)


def inputs(rows, *ends, dtype=torch.float32):
    return torch.randn(24, rows, dtype=dtype), torch.tensor(ends, dtype=torch.int32)


def exported(model, *runs, **options):
    sizes = [{1: torch.export.Dim("rows", max=300)}, None]
    return matches_eager(model, runs[0], *runs, dynamic_shapes=sizes, **options)


@pytest.mark.parametrize("features", [5, 40])
def test_groups_of_any_size_at_any_thread_count(features):
    runs = inputs(9, 2, 3, 9), inputs(9, 0, 0, 7), inputs(0, 0, 0, 0), inputs(300, 1, 200, 300)
    runs[1][0][3, 2] = torch.nan
    program = exported(Experts(with_any_ends, features), *runs)
    assert kernels_of(program)[-1] == "rushlight::grouped_linear"
    np.testing.assert_equal(*(rushlight.load(program.buffer, threads=threads)(*runs[-1]) for threads in (1, 3)))


def test_pytorchs_own_in_bfloat16():
    model = Experts(lambda x, *rest, offs: F.grouped_mm(x.contiguous(), *rest, offs=offs), dtype=torch.bfloat16)
    matches_eager(lambda x: model(x, torch.tensor([2, 3, 9]).int()), inputs(9, dtype=torch.bfloat16)[:1], share=0.02)


@pytest.mark.parametrize("ends", [(-1, 3, 9), (4, 3, 9), (2, 3, 10)], ids=str)
def test_ends_that_fall_or_pass_the_rows(ends):
    model = Experts(FALLBACK)
    module = rushlight.load(rushlight.export(model, inputs(9, 2, 3, 9), verify=False).buffer)
    with pytest.raises(rushlight.RunError, match="must end within"):
        module(*inputs(9, *ends))


def test_a_model_of_transformers_keeps_its_experts_in_16_bits():
    sizes = {"hidden_size": 32, "intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(num_hidden_layers=1, vocab_size=20, use_cache=False, **sizes)
    model = transformers.MixtralModel(config).bfloat16().float().eval()
    tokens = [(torch.randint(20, (batch, 6)),) for batch in (2, 1, 4)]
    program = matches_eager(model, *tokens, max_sizes={0: 4})
    assert len(program.buffer) < 2.5 * model.num_parameters()
