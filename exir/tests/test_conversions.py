"""Sizes and items that go through Python's own functions, and must stay dynamic."""

import logging
import math
import string
from math import sqrt

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import rushlight
from rushlight import exir
from rushlight.exir.tests.matching import Function, matches_eager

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


def describe(x):
    return f"{x.shape[-1]:4d} samples"


def check_that(condition, message):
    if not condition:
        raise ValueError(message)


def shows_its_size(x):
    print("a signal of", describe(x), x)
    logging.getLogger(__name__).warning("got %s", x.shape)
    torch._assert(x.shape[-1] > 1, f"{x.shape[-1]} is too short")
    torch._check(x.shape[-1] > 2, lambda: f"{x.shape[-1]} is too short")
    details = str(x.shape)
    message = "too short: " + details
    message += f" with {x.max():.2f}"
    check_that(x.shape[-1] > 3, message)
    return x + 1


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
    "messages": shows_its_size,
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


def shown_and_used(x):
    name = f"n{x.shape[0]}"
    print(name)
    return name


def kept_by_a_check(x):
    def check_size():
        names.append(f"n{x.shape[0]}")

    names = []
    check_size()
    return names[0]


TEXTS = {
    "f-string": lambda x: f"n{x.shape[0]}",
    "with a width": lambda x: f"{x.shape[0]:02d}",
    "str of the shape": lambda x: str(x.shape),
    "percent": lambda x: "%s" % x.shape[0],  # noqa: UP031
    "ratio": lambda x: str(x.shape[0] / 2),
    "comparison": lambda x: str(x.shape[0] == 3),
    "template": lambda x: string.Template("$size").substitute(size=x.shape[0]),
    "shown and used": shown_and_used,
    "kept by a check": kept_by_a_check,
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_size_in_a_string_has_its_digits(name):
    def model(x):
        return x * factors.get(TEXTS[name](x), 2)

    factors = {TEXTS[name](torch.ones(3)): 5}
    inputs = [(torch.randn(length),) for length in (2, 3)]
    matches_eager(model, inputs[0], *inputs, dynamic_shapes=(({0: Dim("length", min=2, max=3)},),))


def test_a_string_for_each_of_many_sizes_is_refused():
    with pytest.raises(rushlight.ExportError, match=r"test_conversions.*needs a size as a plain number"):
        rushlight.export(Function(lambda x: x * (f"n{x.shape[0]}" != "n77")), (torch.ones(3),), max_sizes={0: 500})


def test_an_item_in_a_string_has_its_digits():
    inputs = [(row,) for row in torch.eye(3)]
    matches_eager(lambda x: x * {"head1": 5}.get(f"head{x.argmax()}", 2), inputs[0], *inputs)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(lambda x: str(x), "the text of a tensor"), (lambda x: f"{x.max():.1f}", "needed as a plain Python number")],
)
def test_values_in_a_string_are_refused(text, reason):
    with pytest.raises(rushlight.ExportError, match=reason):
        rushlight.export(Function(lambda x: x * ("7" in text(x))), (torch.ones(3),))


FLAGS = {
    "is_causal": lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 3),
    "from data": lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=(x.sum() > 0).item()),
    "descending": lambda x: x.sort(descending=x.shape[1] > 3).values,
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_flag_that_varies_is_a_branch(name):
    inputs = [(torch.randn(2, length, 4) + shift,) for length, shift in ((5, 2), (3, -2), (200, -2), (1, 2))]
    matches_eager(FLAGS[name], inputs[0], *inputs, max_sizes={1: 200})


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
