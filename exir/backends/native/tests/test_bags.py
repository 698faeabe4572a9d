"""EmbeddingBag as one call."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.tests.matching import assert_matches, kernels_of, matches_eager

INDICES = torch.tensor([3, 3, 0, 19, 7, 2, 2, 5, 11])
OFFSETS = torch.tensor([0, 0, 4, 5, 7, 9])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("width", "options"), [(3, {}), (64, {"padding_idx": 2}), (215, {"include_last_offset": True, "padding_idx": -1})]
)
def test_modes(mode, width, options):
    layer = nn.EmbeddingBag.from_pretrained(torch.randn(20, width), mode=mode, **options)
    runs = (INDICES, OFFSETS), (INDICES[:2], torch.tensor([0, 2]))
    sizes = [{0: torch.export.Dim(name, min=2, max=50)} for name in ("indices", "offsets")]
    assert kernels_of(matches_eager(layer, runs[0], *runs, dynamic_shapes=sizes))[-1] == "rushlight::embedding_bag"


@pytest.mark.parametrize("options", [{"mode": "sum"}, {"mode": "max"}, {"mode": "mean", "padding_idx": 3}], ids=str)
def test_indices_after_the_last_offset(options):
    matches_eager(nn.EmbeddingBag(20, 4, include_last_offset=True, **options), (INDICES, OFFSETS[:-1]))


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_nan_and_infinity(mode):
    table = torch.randn(20, 5)
    table[3, 0], table[0, 1], table[7, 2], table[11, 3] = torch.nan, torch.nan, -torch.inf, torch.inf
    for exact in table, table.half().float():
        matches_eager(nn.EmbeddingBag.from_pretrained(exact, mode=mode), (INDICES, OFFSETS))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_weights_for_each_sample_and_a_strided_table(dtype):
    def model(table, indices, weights):
        return F.embedding_bag(indices.T, table.T, mode="sum", per_sample_weights=weights.T)

    inputs = torch.randn(40, 20, dtype=dtype), INDICES.int().view(3, 3), torch.randn(3, 3, dtype=dtype)
    matches_eager(model, inputs, share=4 * torch.finfo(dtype).eps)


def test_the_table_is_read_in_place_at_any_thread_count():
    layer, indices = nn.EmbeddingBag(1000, 64).bfloat16().float(), torch.randint(1000, (256, 50))
    program = matches_eager(layer, (indices,))
    assert "aten::embedding" not in kernels_of(program)
    assert len(program.buffer) < 2.2 * layer.weight.numel()
    np.testing.assert_equal(*(rushlight.load(program.buffer, threads=threads)(indices) for threads in (1, 3)))


def test_quantized():
    layer = nn.EmbeddingBag(1000, 64, padding_idx=2)
    program = matches_eager(layer, (INDICES, OFFSETS), share=0.02, quantize="int8")
    assert len(program.buffer) < 1.2 * layer.weight.numel()


@pytest.mark.parametrize(
    ("indices", "offsets", "message"),
    [
        ([1, 20, 2], [0, 1, 2], "index 20 is outside a table of 20 rows"),
        ([1, -1, 2], [0, 1, 2], "index -1 is outside a table of 20 rows"),
        ([1, 2, 3], [1, 1, 2], "the first offset must be 0, got 1"),
        ([1, 2, 3], [0, 2, 1], "the offsets must not fall, but 1 follows 2"),
        ([1, 2, 3], [0, 2, 4], "offset 4 is beyond the 3 indices"),
    ],
)
def test_bad_indices(indices, offsets, message):
    layer, good = nn.EmbeddingBag(20, 4), (torch.tensor([1, 2, 3]), torch.tensor([0, 1, 2]))
    module = rushlight.load(rushlight.export(layer, good).buffer)
    with pytest.raises(rushlight.RunError, match=message):
        module(torch.tensor(indices), torch.tensor(offsets))
    assert_matches(module(*good), layer(*good))
