"""Sizes and items that go through Python's own functions, and must stay dynamic."""

import math
from math import sqrt

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

from rushlight import exir
from rushlight.exir.tests.matching import matches_eager

LENGTHS = [(torch.randn(1, 2, length),) for length in (21, 4, 5, 24, 33, 257, 500)]
SHAPES = (({2: Dim("length", min=4, max=500)},),)


def same_padding(x):
    length = x.shape[-1]
    amount = max((math.ceil(length / 2) - 1) * 2 + 3 - length, 0)
    if amount > 0:
        x = functional.pad(x, (amount // 2, amount - amount // 2))
    return functional.max_pool1d(x, 3, 2)


def whole_patches(x):
    if x.shape[-1] % 8 != 0:
        x = functional.pad(x, (0, 8 - x.shape[-1] % 8))
    return functional.avg_pool1d(x, 8)


def insists_on_an_int(x):
    if not isinstance(half := x.shape[-1] // 2, int):
        raise TypeError("expected an int")
    return x[..., :half]


FUNCTIONS = {
    "len": lambda x: x.permute(2, 0, 1).reshape(len(x.mT[0]), -1),
    "int": lambda x: functional.interpolate(x, int(x.shape[-1] * 0.75), mode="linear"),
    "float": lambda x: x / float(x.shape[-1]),
    "round": lambda x: x[..., int(round((x.shape[-1] - 3) / 2.0)) :],  # noqa: RUF046
    "sqrt": lambda x: x[..., : int(math.sqrt(x.shape[-1]))] / sqrt(x.shape[-1]),
    "log": lambda x: x * math.log(x.shape[-1], 2),
    "item": lambda x: x * float(x.max()) + int(x.argmax()) + int(x.sum() > 0),
    "same padding": same_padding,
    "whole patches": whole_patches,
    "divmod": lambda x: x[..., : divmod(x.shape[-1], 4)[0]],
    "global pooling": lambda x: functional.max_pool1d(x, x.size(2)) + functional.avg_pool2d(x, x.shape[1:], 1),
    "pooling by halves": lambda x: functional.avg_pool1d(x, x.shape[-1] // 2),
    "linspace": lambda x: x * torch.linspace(-1, x.shape[-1], x.shape[-1]) + torch.logspace(0, 1, x.shape[-1]),
    "one_hot": lambda x: functional.one_hot(x.argmax(-1), x.shape[-1]),
    "take_along_dim": lambda x: x.take_along_dim(x.argmax(-1, keepdim=True), -1),
    "sizes as a tensor": lambda x: (
        x.new_tensor([x.shape[-1]]) * torch.as_tensor(x.shape[1:]) + torch.tensor(x.shape[1:])
    ),
    "affine_grid": lambda x: functional.affine_grid(x[..., :3], [1, 1, 3, x.shape[-1]], align_corners=False),
    "affine_grid to corners": lambda x: functional.affine_grid(x[..., :3], [1, 1, x.shape[-1], 2], align_corners=True),
    "frames": lambda x: x[..., torch.linspace(0, x.shape[-1] - 1, 15).long()],
    "other spellings": lambda x: torch.unbind(x[:, None, None].squeeze(1, 2).squeeze(axis=0), axis=0)[1],
    "types as dtypes": lambda x: x.to(float) / float(x.shape[-1]) * (type(x.shape[-1]) is int),
    "numpy": lambda x: x / np.sqrt(x.shape[-1]) + x.new_tensor([1 / x.shape[-1]]),
    "isinstance": insists_on_an_int,
    "scale_factor": lambda x: functional.interpolate(x[..., :4], scale_factor=(x.shape[-1] + 0.1) / 4, mode="linear"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_size_stays_dynamic(name):
    matches_eager(FUNCTIONS[name], LENGTHS[0], *LENGTHS, dynamic_shapes=SHAPES)


def test_sizes_stay_short_through_many_padded_layers():
    def model(x):
        for _ in range(7):
            x = same_padding(x)
        return x

    size = exir.trace(model, LENGTHS[0], dynamic_shapes=SHAPES[0]).block(0).ops[-1].output_shapes[0][-1]
    assert [size.subs(*size.free_symbols, length) for length in (128, 129, 500)] == [1, 2, 4]
    assert len(str(size)) < 24
    matches_eager(model, LENGTHS[0], *LENGTHS, dynamic_shapes=SHAPES)


def test_a_size_as_a_key_is_traced_for_each():
    inputs = [(torch.randn(length),) for length in (3, 2, 4)]
    matches_eager(lambda x: x * {4: 5}.get(x.shape[0], 2), inputs[0], *inputs, max_sizes={0: 4})


def test_caches_that_follow_the_size():
    class Cached(nn.Module):
        def __init__(self, grows):
            super().__init__()
            self.grows, self.tables = grows, {}
            self.register_buffer("table", torch.arange(2.0).cos())

        def forward(self, x):
            if not self.grows:
                return x * self.tables.setdefault(x.shape[0], torch.arange(x.shape[0]))
            if len(x) > len(self.table):
                self.register_buffer("table", torch.arange(len(x)).float().cos())
            return x * self.table[: len(x)]

    inputs = [(torch.randn(length),) for length in (2, 3, 1)]
    for model in Cached(grows=False), Cached(grows=True):
        matches_eager(model, inputs[0], *inputs, max_sizes={0: 3})
        assert (model.tables, len(model.table)) == ({}, 2)


def test_padding_to_a_power_of_two():
    def model(x):
        return functional.pad(x, (0, 2 ** math.ceil(math.log2(len(x))) - len(x))) * int(math.log2(len(x)))

    inputs = [(torch.randn(length),) for length in (3, 2, 4, 5)]
    matches_eager(model, inputs[0], *inputs, max_sizes={0: 5})


def test_a_branch_at_one_size_of_a_long_range():
    inputs = [(torch.randn(length),) for length in (9, 44100, 44101)]
    matches_eager(lambda x: x * 2 if x.shape[0] == 44100 else x + 1, inputs[0], *inputs, max_sizes={0: 160000})


def test_the_batch_stays_dynamic_through_len():
    class Flattening(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1))

    inputs = [(torch.randn(batch, 2, 3),) for batch in (3, 1, 900)]
    matches_eager(Flattening(6, 2), inputs[0], *inputs, max_sizes={0: 1000})


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_a_table_is_scaled_to_the_image(mode):
    table = torch.randn(1, 2, 4, 4)

    def model(x):
        return x + functional.interpolate(table, scale_factor=[(size + 0.1) / 4 for size in x.shape[2:]], mode=mode)

    inputs = [(torch.randn(1, 2, *sizes),) for sizes in ((5, 6), (3, 80), (4, 4), (77, 2))]
    shapes = (({2: Dim("height", min=2, max=80), 3: Dim("width", min=2, max=80)},),)
    matches_eager(model, inputs[0], *inputs, dynamic_shapes=shapes)


def test_a_spectrum_is_inverted_to_the_clips_length():
    window = torch.hamming_window(8)

    def denoise(audio):
        spectrum = torch.stft(audio, 8, 2, window=window, return_complex=True)
        return torch.istft(spectrum * spectrum.abs().sigmoid(), 8, 2, window=window, length=audio.shape[-1])

    inputs = [(torch.randn(2, samples),) for samples in (21, 16, 40, 399)]
    matches_eager(denoise, inputs[0], *inputs, dynamic_shapes=(({1: Dim("samples", min=16, max=400)},),))
