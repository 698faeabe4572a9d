"""Attention and norms are one call, however a model spells them."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from rushlight.exir.backends.native.tests.fusion import Formula, kernels_of, without_copies

sdpa = F.scaled_dot_product_attention
TRIANGLE = torch.ones(7, 7, dtype=torch.bool).tril()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def repeated(x):
    batch, heads, length, size = x.shape
    return x[:, :1, None].expand(batch, 1, heads, length, size).reshape(x.shape)


ATTENTIONS = {
    "operator": sdpa,
    "causal": lambda q, k, v: sdpa(q, k, v, is_causal=True, scale=0.2),
    "constant causal mask": lambda q, k, v: sdpa(q, k, v, TRIANGLE),
    "constant mask": lambda q, k, v: sdpa(q, k, v, ~TRIANGLE),
    "grouped heads": lambda q, k, v: sdpa(q, k[:, :2], v[:, :2], enable_gqa=True),
    "repeated heads": lambda q, k, v: sdpa(q, repeated(k), repeated(v)),
    "three axes": lambda q, k, v: sdpa(q[0], k[0], v[0]),
    "two axes": lambda q, k, v: sdpa(q[0, 0], k[0, 0], v[0, 0]),
    "scaled scores": lambda q, k, v: (q @ k.mT / math.sqrt(8)).softmax(-1) @ v,
    "scaled queries": lambda q, k, v: ((q * 0.3) @ k.mT).softmax(3) @ v,
    "bmm": lambda q, k, v: torch.bmm(torch.bmm(q[0], k[0].mT).softmax(-1), v[0]),
    "filled": lambda q, k, v: (q @ k.mT * 0.3).masked_fill(~TRIANGLE, -math.inf).softmax(-1) @ v,
    "filled to NaN": lambda q, k, v: (q @ k.mT).masked_fill(TRIANGLE, -math.inf).softmax(-1) @ v,
    "filled to even weights": lambda q, k, v: (q @ k.mT).masked_fill(TRIANGLE, -1e9).softmax(-1) @ v,
    "where": lambda q, k, v: torch.where(TRIANGLE, q @ k.mT, -1e30).softmax(-1) @ v,
    "einsum": lambda q, k, v: torch.einsum("bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_call(name):
    inputs = randn(2, 4, 7, 8), randn(2, 4, 7, 8), randn(2, 4, 7, 5)
    assert without_copies(kernels_of(Formula(ATTENTIONS[name]), *inputs)) == ["attention"]


@pytest.mark.parametrize("filler", [-math.inf, -1e9])
@pytest.mark.parametrize("wild", [math.nan, math.inf])
def test_a_fill_hides_any_score(filler, wild):
    def attend(q, k, v, hidden):
        return (q @ k.mT).masked_fill(hidden, filler).softmax(-1) @ v

    q, k, v = randn(3, 2, 4, 20, 8)
    k[:, :, 18] = wild
    assert "attention" in kernels_of(Formula(attend), q, k, v, torch.arange(20) > 15)


@pytest.mark.parametrize(
    "attend", [sdpa, lambda q, k, v, mask: (q @ k.mT / 2 + mask).softmax(-1) @ v], ids=["operator", "spelled"]
)
def test_a_self_attention_layer_copies_nothing_at_any_size(attend):
    def layer(qkv, projection, x, mask):
        q, k, v = qkv(x).unflatten(-1, [3, 3, 4]).permute(2, 0, 3, 1, 4)
        return projection(attend(q, k, v, mask[:, None, None]).transpose(1, 2).flatten(2)) + x

    model = Formula(layer, nn.Linear(12, 36), nn.Linear(12, 12))
    sizes = {"other_inputs": (randn(1, 1, 12), randn(1, 1)), "max_sizes": {0: 3, 1: 60}}
    assert kernels_of(model, randn(2, 50, 12), randn(2, 50), **sizes) == ["linear", "attention", "linear"]


@pytest.mark.parametrize("images", [1, 2, "any"])
def test_attention_takes_a_bias_and_the_mask_of_each_window(images):
    def attend(bias, mask, x):
        q = x.flatten(0, 1)
        scores = q @ q.mT + bias
        return (scores.view(-1, 4, 3, 7, 7) + mask[:, None]).view(-1, 3, 7, 7).softmax(-1) @ q

    model = Formula(attend, randn(3, 7, 7), randn(4, 7, 7))
    sizes = {"other_inputs": (randn(3, 4, 3, 7, 8),), "max_sizes": {0: 3}} if images == "any" else {}
    kernels = kernels_of(model, randn(2 if sizes else images, 4, 3, 7, 8), **sizes)
    assert "attention" in kernels and "bmm" not in kernels


def test_attention_takes_a_bias_and_a_mask_of_padding():
    model = Formula(lambda bias, q, mask: (q @ q.mT / 2 + bias + mask).softmax(-1) @ q, randn(3, 7, 7))
    mask = torch.where(torch.arange(7) < torch.tensor([3, 7]).view(2, 1, 1, 1), 0, torch.finfo().min)
    assert without_copies(kernels_of(model, randn(2, 3, 7, 8), mask))[1:] == ["attention"]


@pytest.mark.parametrize("hider", [False, -math.inf, torch.finfo().min, -1e4])
@pytest.mark.parametrize("wild", [1.0, math.nan, math.inf])
def test_hidden_keys_count_as_they_do_in_eager(hider, wild):
    """The sentences are padded on the right, on the left, and throughout, unless that would round scores coarsely."""
    q, k, v = randn(3, 3, 3, 70, 8)
    k[:2, 0, 35], v[:2, 1, 35, 0] = wild, wild
    positions = torch.arange(70)
    seen = torch.stack([positions < 20, positions > 50, (positions < 0) | (hider == -1e4)])[:, None, None]
    mask = seen if hider is False else torch.where(seen, 0, hider)
    assert without_copies(kernels_of(Formula(sdpa), q, k, v, mask)) == ["attention"]


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v: (weights := (q @ k.mT).softmax(-1)) @ v + weights,
        lambda q, k, v: (q @ k.mT).masked_fill(TRIANGLE, -3).softmax(-1) @ v,
        lambda q, k, v: ((q @ k.mT + v) * 2).softmax(-1) @ v,
        lambda q, k, v: sdpa(q, k[:1], v[:1]),
    ],
    ids=["another axis", "weights used again", "mild fill", "scaled mask", "broadcast batch"],
)
def test_what_only_resembles_attention_keeps_its_value(function):
    assert kernels_of(Formula(function), randn(2, 3, 7, 7), randn(2, 3, 7, 7), randn(2, 3, 7, 7)) != ["attention"]


def channels_first_norm(weight, bias, x):
    mean = x.mean(1, keepdim=True)
    variance = (x - mean).pow(2).mean(1, keepdim=True)
    return weight[:, None] * ((x - mean) / torch.sqrt(variance + 1e-6)) + bias[:, None]


def variance_norm(weight, bias, x, correction=0):
    variance = x.var(-1, keepdim=True, correction=correction)
    return (x - x.mean(-1, keepdim=True)) * torch.rsqrt(variance + 1e-5) * weight + bias


@pytest.mark.parametrize(
    ("function", "kernel"),
    [
        (lambda weight, bias, x: F.layer_norm(x, [6], weight, bias), "layer_norm"),
        (channels_first_norm, "layer_norm"),
        (variance_norm, "layer_norm"),
        (lambda weight, bias, x: F.rms_norm(x, [6], weight), "rms_norm"),
        (lambda weight, bias, x: (1 + weight) * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)), "rms_norm"),
        (lambda weight, bias, x: x / ((x * x).mean(-1, keepdim=True) + 0.1).sqrt(), "rms_norm"),
    ],
)
def test_a_norm_is_one_call(function, kernel):
    assert without_copies(kernels_of(Formula(function, randn(6), randn(6)), randn(2, 6, 6) + 1)) == [kernel]


def test_an_unbiased_variance_is_no_layer_norm():
    model = Formula(lambda *args: variance_norm(*args, correction=1), randn(6), randn(6))
    assert "layer_norm" not in kernels_of(model, randn(3, 6))


def turned(x, cut=4):
    return torch.cat([-x[..., cut:], x[..., :cut]], -1)


@pytest.mark.parametrize("angles", [(7, 8), (2, 1, 7, 8), (8,), (7, 1)], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2)], ids=str)
def test_rotary_embeddings_are_one_call(angles, order):
    model = Formula(lambda x, cos, sin: (x := x.permute(order)) * cos + turned(x) * sin)
    x = randn(2, 3, 7, 8).permute(order).contiguous()
    assert without_copies(kernels_of(model, x, randn(angles), randn(angles))) == ["rotary"]


def test_turning_unequal_parts_is_no_rotary_embedding():
    model = Formula(lambda x, cos, sin: x * cos + turned(x, 3) * sin)
    assert "rotary" not in kernels_of(model, randn(2, 3, 7, 8), randn(7, 8), randn(7, 8))
