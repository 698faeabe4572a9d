"""Chains of element-wise operators become one pass, or the end of a layer."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight import exir
from rushlight.exir.backends.native.tests.fusion import Formula, kernels_of, without_copies
from rushlight.runtime import ops

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, -3.0, 21.0, 100.0, -100.0, 1e-30, math.inf, -math.inf, math.nan]

CHAINS = {
    "arithmetic": lambda x, y: (2 - x) * y / (y + 3) - torch.add(x, y, alpha=0.3).neg(),
    "subtraction": lambda x, y: torch.sub(x, y, alpha=2) * torch.rsub(x, 1, alpha=3),
    "bounds": lambda x, y: x.clamp(-1, 2) + x.clamp(min=y) + x.clamp(max=0.2) + F.relu6(y),
    "extremes": lambda x, y: torch.minimum(x, y) - torch.maximum(x, y.abs()),
    "powers": lambda x, y: x**2 + y**3 + x**-1 + y**-2,
    "roots": lambda x, y: x**0.5 + y**-0.5 + (x + 1).sqrt() + (y + 1).rsqrt(),
    "any power": lambda x, y: x**1.7 + 2**y + x**y,
    "logarithms": lambda x, y: x.log() + y.log1p() * y.reciprocal(),
    "exponentials": lambda x, y: x.exp() * y.expm1(),
    "waves": lambda x, y: x.sin() * y.cos() + x.erf() * y.tanh(),
    "gates": lambda x, y: F.silu(x) * y.sigmoid() + F.hardswish(x) * F.hardsigmoid(y),
    "gelus": lambda x, y: F.gelu(x.clamp(-200, 200)) + F.gelu(y.clamp(-200, 200), approximate="tanh"),
    "hinges": lambda x, y: F.leaky_relu(x, 0.2) + F.relu(y),
    "elus": lambda x, y: F.elu(x, 0.7) + F.selu(y),
    "mish": lambda x, y: F.mish(x) + y,
    "logistic": lambda x, y: y / (1 + torch.exp(-2 * x)),
    "comparisons": lambda x, y: (x < y) * x + (x >= 1).float() - (y != x).float() + (y == 0).float(),
    "logic": lambda x, y: torch.where(~(x > 0) & (y <= 1) | (x > y), x, y * 2),
    "mask": lambda x, y: (x * y).masked_fill(x > 0.5, -math.inf),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chain_is_one_pass_and_keeps_special_values(name):
    pairs = torch.cartesian_prod(torch.tensor(SPECIAL), torch.tensor(SPECIAL))
    x, y = torch.cat([pairs, torch.randn(1500, 2) * 2]).T.contiguous()
    graph = exir.lower(exir.trace(Formula(CHAINS[name]), (x, y)))
    assert [op.type for op in graph.block(0).ops] == ["elementwise"]
    actual = torch.from_numpy(rushlight.load(exir.emit(graph).buffer)(x, y))
    torch.testing.assert_close(actual, CHAINS[name](x, y), rtol=1e-5, atol=1e-5, equal_nan=True)


def test_operands_are_broadcast_cast_and_strided():
    def function(x, scale, mask, counts, half):
        return (x.transpose(1, 2) * scale + counts).masked_fill(mask, 0.5) * half[..., ::2]

    inputs = torch.randn(3, 70, 50), torch.randn(3, 1, 70), torch.rand(50, 1) > 0.5, torch.arange(70)
    assert without_copies(kernels_of(Formula(function), *inputs, torch.randn(3, 50, 140).half())) == ["elementwise"]


def test_sizes_may_change_and_be_empty():
    x, y = torch.randn(5, 7), torch.randn(5, 1)
    model = Formula(lambda x, y: (x * y).tanh() + 1)
    assert kernels_of(model, x, y, other_inputs=(x[:2], y[:2]), max_sizes={0: 9}) == ["elementwise"]
    assert rushlight.load(rushlight.export(model, (x[:0], y[:0])).buffer)(x[:0], y[:0]).shape == (0, 7)


def test_what_is_broadcast_is_not_computed_again_for_each_element():
    model = Formula(lambda x, gate: (x * gate.sigmoid()).relu())
    assert kernels_of(model, torch.randn(2, 8, 5, 5), torch.randn(2, 8, 1, 1)) == ["sigmoid", "elementwise"]


def test_a_value_with_another_use_is_stored():
    def function(x):
        y = (x + 1).exp()
        return (y * 2 + x) * y.sum()

    assert kernels_of(Formula(function), torch.randn(9)) == ["elementwise", "sum", "elementwise"]


@pytest.mark.parametrize("count", [6, 40])
def test_a_long_chain_is_cut(count):
    def function(*inputs):
        total = inputs[0]
        for index, x in enumerate(inputs):
            total = total * (0.5 + index / 100) + x
        return total

    kernels = kernels_of(Formula(function), *torch.randn(count, 33))
    assert "elementwise" in kernels and len(kernels) <= count // 2


def test_integers_and_doubles_keep_their_arithmetic():
    big = torch.tensor([2**24 + 1, 2**24 + 3])
    assert "elementwise" not in kernels_of(Formula(lambda x: ((x + 2) * 3 - x * 3).float()), big)
    assert "elementwise" not in kernels_of(Formula(lambda x: (x + 2) * 3 - x * 3), big.double())
    assert kernels_of(Formula(lambda x, y: (x > 2**24) * y + 1), big, torch.ones(2)) == ["gt", "elementwise"]


@pytest.mark.parametrize(
    "function",
    [lambda x, y: (x.sin() > y) * x, lambda x, y: 1 / (x.sin() - y), lambda x, y: (x.cos() - y).abs().log()],
    ids=["jump", "pole", "logarithm"],
)
def test_what_magnifies_rounding_still_exports(function):
    x = torch.randn(4000)
    for y in x.sin(), x.cos():
        rushlight.export(Formula(function), (x, y))


def _random_chain(generator, inputs):
    unary = [torch.tanh, torch.neg, torch.abs, F.silu, F.mish, F.elu, torch.sin, lambda x: x * 0.7, lambda x: 1 - x]
    binary = [torch.add, torch.sub, torch.mul, torch.maximum, lambda a, b: a / (b.abs() + 1)]
    plan = [
        (generator.choice(unary + binary), generator.randrange(index), index - 1)
        for index in range(inputs, inputs + 14)
    ]

    def function(*values):
        values = list(values)
        for step, other, last in plan:
            values.append(step(values[last]) if step in unary else step(values[other], values[last]))
        return values[-1]

    return function


@pytest.mark.parametrize("seed", range(8))
def test_random_chains(seed):
    generator = random.Random(seed)
    inputs = [torch.randn([generator.choice([1, size, size]) for size in (3, 17, 40)]) for _ in range(4)]
    assert len(kernels_of(Formula(_random_chain(generator, len(inputs))), *inputs)) < 14


LAYERS = {
    "linear": (lambda: nn.Linear(24, 70), (2, 19, 24)),
    "deep linear": (lambda: nn.Linear(1600, 70), (9, 1600)),
    "one row": (lambda: nn.Linear(24, 700), (1, 24)),
    "pointwise": (lambda: nn.Conv2d(8, 70, 1), (2, 8, 7, 9)),
    "winograd": (lambda: nn.Conv2d(32, 80, 3, padding=1), (2, 32, 18, 21)),
    "many tiles": (lambda: nn.Conv2d(16, 70, 3), (1, 16, 42, 47)),
    "dilated": (lambda: nn.Conv2d(16, 40, 3, dilation=2), (1, 16, 27, 28)),
    "stride of 2": (lambda: nn.Conv1d(64, 70, 3, 2), (2, 64, 411)),
    "long kernel": (lambda: nn.Conv1d(64, 20, 15), (1, 64, 47)),
    "transposed": (lambda: nn.ConvTranspose2d(8, 70, 3, 2), (2, 8, 5, 9)),
    "direct": (lambda: nn.Conv2d(3, 20, 3, stride=2), (2, 3, 17, 30)),
    "grouped": (lambda: nn.Conv2d(12, 144, 2, groups=2), (2, 12, 6, 5)),
    "depthwise": (lambda: nn.Conv2d(20, 20, 3, padding=1, groups=20), (2, 20, 9, 40)),
    "wide depthwise": (lambda: nn.Conv2d(235, 235, 3, padding=1, groups=235), (1, 235, 8, 9)),
    "1-D": (lambda: nn.Conv1d(6, 20, 3), (2, 6, 50)),
    "separable": (lambda: nn.Sequential(nn.Conv2d(240, 240, 3, groups=240), nn.Conv2d(240, 20, 1)), (2, 240, 26, 26)),
}


@pytest.mark.parametrize("operand", ["none", "whole", "by channel"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_the_chain_after_it(name, operand):
    make, shape = LAYERS[name]
    layer, x = make(), torch.randn(shape)
    sizes = list(layer(x).shape)
    if operand == "by channel":
        sizes = sizes[-1:] if isinstance(layer, nn.Linear) else [sizes[1], *[1] * (len(sizes) - 2)]
    model = Formula(lambda layer, x, y: F.mish(layer(x).relu() - 0.3) * (2 if operand == "none" else y), layer)
    assert len(without_copies(kernels_of(model, x, torch.randn(sizes)))) == 1


def test_joined_layers_each_keep_their_program():
    layers = nn.Sequential(nn.Conv2d(4, 240, 1), nn.Mish(), nn.Conv2d(240, 240, 3, groups=240), nn.ELU())
    assert without_copies(kernels_of(Formula(lambda f, x: f(x), layers), torch.randn(2, 4, 26, 26))) == [
        "separable_conv2d"
    ]


def test_an_image_with_a_nan_gets_its_operand_too():
    x = torch.randn(3, 32, 18, 21)
    x[1, 0, 4, 4] = math.nan
    model = Formula(lambda layer, x, y: F.silu(layer(x)) + y, nn.Conv2d(32, 80, 3, padding=1))
    assert without_copies(kernels_of(model, x, torch.randn(3, 80, 18, 21))) == ["conv2d"]


def test_a_gated_mlp_is_three_calls():
    layers = nn.Linear(16, 40), nn.Linear(16, 40), nn.Linear(40, 16)
    model = Formula(lambda gate, up, down, x: down(F.silu(gate(x)) * up(x)) + x, *layers)
    x = torch.randn(2, 5, 16)
    assert kernels_of(model, x, other_inputs=(x[:1],), max_sizes={0: 4}) == ["linear"] * 3


def test_a_layer_keeps_its_residual_and_its_permutation():
    model = Formula(lambda layer, x: F.mish(layer(x) + x), nn.Linear(16, 16))
    assert kernels_of(model, torch.randn(5, 16)) == ["linear"]
    model = Formula(lambda layer, x, y: layer(x).tanh().permute(2, 0, 1) * y, nn.Linear(16, 20))
    assert without_copies(kernels_of(model, torch.randn(3, 5, 16), torch.randn(20, 1, 1))) == ["linear"]


def test_prelu_and_norms():
    parts = nn.Conv2d(3, 8, 3), nn.PReLU(8), nn.GroupNorm(2, 8), nn.Mish(), nn.BatchNorm2d(8), nn.ELU()
    kernels = kernels_of(Formula(lambda layers, x: layers(x), nn.Sequential(*parts)), torch.randn(2, 3, 9, 9))
    assert without_copies(kernels) == ["conv2d", "group_norm", "channel_affine"]


def modulated(norm, x, table):
    scale, shift = table[:, None].chunk(2, -1)
    return norm(x) * (1 + scale) + shift


@pytest.mark.parametrize(
    ("norm", "last"),
    [
        (nn.LayerNorm(19, elementwise_affine=False), ["layer_norm"]),
        (nn.LayerNorm(19, bias=False), ["elementwise", "layer_norm"]),
        (nn.RMSNorm(19), ["rms_norm", "add"]),
        (nn.LayerNorm(19), ["layer_norm", "add", "elementwise"]),
    ],
    ids=["plain", "weighted", "rms", "biased"],
)
def test_a_norm_takes_in_a_scale_and_a_shift_for_each_item(norm, last):
    x, table = torch.randn(3, 7, 19), torch.randn(3, 38)
    x[1, 2, 3], table[2, 4] = math.nan, math.inf
    kernels = kernels_of(Formula(modulated, norm), x, table, other_inputs=(x[:1], table[:1]), max_sizes={0: 4})
    assert without_copies(kernels)[-len(last) :] == last


@pytest.mark.parametrize(
    ("shape", "is_taken_in"), [((6,), True), ((1, 1, 6), True), ((5, 6), False), ((5, 5, 1), False), ((5, 5, 6), False)]
)
def test_a_norm_takes_in_only_whole_rows_that_an_item_shares(shape, is_taken_in):
    model = Formula(lambda x, y: y + y * F.layer_norm(x, [6]))
    assert (kernels_of(model, torch.randn(5, 5, 6), torch.randn(shape)) == ["layer_norm"]) == is_taken_in


@pytest.mark.parametrize("sizes", [(5, 700, 50), (0, 3, 4), (2, 0, 4)], ids=str)
def test_threads_give_each_item_its_own_scale_and_shift(sizes):
    x, scale, shift = torch.randn(sizes), *torch.randn(2, sizes[0], 1, sizes[2])
    one, three = (ops.call("rushlight::layer_norm.out", x, scale, shift, 1e-5, threads=count) for count in (1, 3))
    np.testing.assert_array_equal(one, three)
    torch.testing.assert_close(torch.from_numpy(one), F.layer_norm(x, sizes[2:]) * scale + shift)


def test_an_operand_that_varies_by_row_gets_a_pass_of_its_own():
    model = Formula(lambda layer, x, y: (layer(x) * y).exp(), nn.Linear(6, 6))
    assert kernels_of(model, torch.randn(6, 6), torch.randn(6, 1)) == ["linear", "elementwise"]


@pytest.mark.parametrize(
    "program, message",
    [
        ("", "cannot be ''"),
        ("b=exp(a)", "with 2 operands"),
        ("c=zeta(a)", "no function called 'zeta'"),
        ("c=add(a)", "takes 2 arguments"),
        ("c=add(a,c)", "earlier values"),
        ("c=add(a;b)", "earlier values"),
        ("c=#3f80", "8 hexadecimal digits"),
        ("c=#3f80000g", "8 hexadecimal digits"),
        (" ".join(f"{chr(letter)}=exp(a)" for letter in range(ord("c"), ord("z") + 2)), "26 values"),
    ],
)
def test_a_damaged_program_is_refused(program, message):
    with pytest.raises(rushlight.RunError, match=message):
        ops.call("rushlight::elementwise.out", [np.ones(3, np.float32)] * 2, program)
