"""With fixed ranges, images stay bytes from layer to layer. Export itself holds each kernel to its definition."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight
from rushlight.exir.quantize import byte_operators
from rushlight.exir.quantize.byte_weights import in_words, rounded, word_order
from rushlight.exir.tests.matching import Function, kernels_of

# The norm of the error over that of the result. Each rounding of a normal value to 8 bits costs about 0.01.
LOSS = 0.04


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Between(nn.Module):
    """Two convolutions make images, a function joins them, and a third convolution reads the result."""

    def __init__(self, function, channels=24, inner=None):
        super().__init__()
        self.left, self.right, self.last = nn.Conv2d(3, 24, 3), nn.Conv2d(3, 24, 3), nn.Conv2d(channels, 20, 1)
        self.function, self.inner = function, inner

    def forward(self, x):
        images = self.left(x), self.right(x)
        return self.last(self.function(*images, *([self.inner] if self.inner else [])))


def export(model, x, **options):
    calibration = [(torch.randn_like(x),) for _ in range(4)]
    return rushlight.export(model.eval(), (x,), quantize="int8-static", **{"calibration": calibration, **options})


def loss(program, model, x):
    with torch.no_grad():
        expected = model(x).numpy()
    return np.linalg.norm(rushlight.load(program.buffer)(x) - expected) / np.linalg.norm(expected)


def kernels_for(model, x=None, **options):
    """Those that do more than copy the input and the output, or look for NaN."""
    x = torch.randn(2, 3, 13, 14) if x is None else x
    program = export(model, x, **options)
    assert loss(program, model, x) < LOSS
    assert not program.quantization.left_in_float
    names = [name.partition("::")[2] for name in kernels_of(program)]
    return [name for name in names if name not in ("_clone_dim_order", "taint", "view")]


def norm():
    layer = nn.BatchNorm2d(48)
    layer.running_mean.normal_(0, 0.2)
    layer.weight.data.uniform_(-2, 2)
    return layer


CONV, REQUANTIZE, DEPTHWISE = "byte_conv2d", "requantize", "byte_depthwise_conv2d"
BETWEEN = {
    "residual": (lambda: Between(lambda a, b: F.relu(a + b)), []),
    "activations": (lambda: Between(lambda a, b: F.relu6(F.silu(a) + b)), []),
    "clamp off the grid": (lambda: Between(lambda a, b: (a + b).clamp(0.3, 1.1)), []),
    "sum of pools": (
        lambda: Between(lambda a, b: F.hardswish(F.max_pool2d(a, 3, 2, 1) + F.avg_pool2d(b, 3, 2, 1))),
        ["byte_max_pool2d", DEPTHWISE, REQUANTIZE],
    ),
    "cat": (lambda: Between(lambda a, b: torch.cat([a.relu(), 5 * b, a.relu()], 1), 72), ["cat"]),
    "cat and norm": (lambda: Between(lambda a, b, f: f(torch.cat([a, b], 1)).relu(), 48, norm()), ["cat", REQUANTIZE]),
    "cat and activation": (lambda: Between(lambda a, b: F.gelu(torch.cat([a, b], 1)), 48), ["cat", REQUANTIZE]),
    "chunks": (lambda: Between(lambda a, b: torch.cat([*a.chunk(2, 1)[::-1], b[:, 3:9]], 1), 30), None),
    "upsampling": (lambda: Between(lambda a, b: F.interpolate(a + b, scale_factor=2)), ["upsample_nearest2d"]),
    "pyramid": (
        lambda: Between(
            lambda a, b: torch.cat([x := a + b, F.interpolate(x.mean([2, 3], keepdim=True), (11, 12))], 1), 48
        ),
        ["byte_spatial_mean", "upsample_nearest2d", "cat"],
    ),
    "depthwise": (
        lambda: Between(lambda a, b, f: f(a).relu() + b, inner=nn.Conv2d(24, 24, 5, padding=2, groups=24)),
        None,
    ),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_the_input_is_rounded_once_and_bytes_go_on_to_the_last_layer(name):
    make, between = BETWEEN[name]
    first, *others, last = kernels_for(make())
    assert (first, last) == (REQUANTIZE, CONV)
    if between is None:
        assert REQUANTIZE not in others[-2:]
    else:
        assert [kernel for kernel in others if kernel != CONV] == between


def test_squeeze_and_excitation():
    gate = nn.Sequential(nn.Conv2d(24, 6, 1), nn.ReLU(), nn.Conv2d(6, 24, 1), nn.Sigmoid())
    model = Between(lambda a, b, f: (x := a + b) * f(x.mean([2, 3], keepdim=True)), inner=gate)
    kernels = kernels_for(model)
    assert kernels[3:] == ["spatial_mean", "quantized_conv2d", "quantized_conv2d", "add", REQUANTIZE, CONV]


def test_an_image_whose_floats_are_needed_stays_float():
    class Both(Between):
        def forward(self, x):
            a = self.left(x)
            return self.last(a), a.sin()

    model, x = Both(None), torch.randn(2, 3, 9, 9)
    outputs = rushlight.load(export(model, x).buffer)(x)
    assert len(np.unique(outputs[1][:, 0])) == outputs[1][:, 0].size


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(24, 24, 3, padding=1),
        lambda: nn.Conv2d(24, 24, (2, 3), (2, 1), (1, 4), (1, 3), bias=False),
        lambda: nn.Conv2d(24, 24, 3, padding=1, groups=6),
        lambda: nn.Conv2d(24, 48, 3, 2, groups=24),
        lambda: nn.Conv2d(24, 54, 1, groups=3),
        lambda: nn.Conv2d(24, 24, (7, 2), 2, 3, 2, groups=24),
        lambda: nn.Conv2d(24, 1, 3, padding=1, padding_mode="reflect"),
    ],
    ids=["winograd", "dilated", "narrow groups", "multiplier", "groups", "depthwise", "one feature"],
)
def test_padding_is_zero_whatever_the_zero_point(make):
    first = nn.Conv2d(3, 24, 1)
    first.bias.data.uniform_(-2, 2)
    assert kernels_for(nn.Sequential(first, make()), torch.randn(2, 3, 21, 18)).count(REQUANTIZE) <= 2


def test_one_dimension():
    model = nn.Sequential(nn.Conv1d(5, 32, 5), nn.ReLU(), nn.Conv1d(32, 32, 9, groups=32), nn.Conv1d(32, 8, 3, 2))
    kernels = [name for name in kernels_for(model, torch.randn(2, 5, 300)) if "squeeze" not in name]
    assert kernels == [REQUANTIZE, CONV, DEPTHWISE, CONV]


def test_any_size():
    model = BETWEEN["sum of pools"][0]()
    program = export(model, torch.randn(2, 3, 13, 14), max_sizes={0: 3, 2: 40, 3: 40})
    for shape in (1, 3, 40, 7), (3, 3, 9, 40):
        assert loss(program, model, torch.randn(shape)) < LOSS


def test_a_weight_that_serves_twice_is_stored_once():
    shared = nn.Conv2d(96, 96, 3, padding=1)
    model, x = nn.Sequential(shared, nn.ReLU(), shared), torch.randn(1, 96, 8, 8)
    program = export(model, x)
    assert len(program.buffer) < 1.3 * shared.weight.numel()
    assert loss(program, model, x) < LOSS


@pytest.mark.parametrize("methods", [["forward"], ["forward", "again"]], ids=len)
def test_a_channel_keeps_its_precision_beside_a_far_louder_one(methods):
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 16, 1))
    factors = torch.logspace(-2, 2, 32)
    model[0].weight.data *= factors.view(-1, 1, 1, 1)
    model[0].bias.data *= factors
    model[2].weight.data /= factors.view(-1, 1, 1, 1)
    x = torch.randn(2, 3, 13, 14)
    inputs = dict.fromkeys(methods, (x,))
    calibration = {name: [(torch.randn_like(x),) for _ in range(4)] for name in methods}
    program = rushlight.export(dict.fromkeys(methods, model), inputs, quantize="int8-static", calibration=calibration)
    assert loss(program, model, x) < LOSS
    assert kernels_of(program).count("rushlight::requantize") == 1


def test_fixed_ranges_clip_what_calibration_never_saw():
    model, x = nn.Conv2d(4, 32, 3), torch.randn(2, 4, 9, 9)
    module = rushlight.load(export(model, x).buffer)
    assert np.array_equal(module(x + 100), module(x + 1e30))
    assert np.array_equal(module(x - 100), module(x - 1e30))


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("operand", range(4), ids=["input", "residual", "gates", "part"])
def test_whatever_enters_that_is_not_finite_spoils_its_image_alone(operand, value):
    first, last = nn.Conv2d(8, 8, 1).requires_grad_(False), nn.Conv2d(16, 8, 1).requires_grad_(False)
    model = Function(lambda x, residual, gates, part: last(torch.cat([(first(x) + residual) * gates, part], 1)))
    inputs = [torch.rand(3, 8, 1, 1) if index == 2 else torch.randn(3, 8, 5, 5) for index in range(4)]
    program = rushlight.export(model, tuple(inputs), quantize="int8-static", calibration=[tuple(inputs)])
    module = rushlight.load(program.buffer)
    clean = module(*inputs)
    inputs[operand][1, -1, -1, -1] = value
    spoilt = module(*inputs)
    assert np.isnan(spoilt[1]).all()
    assert np.array_equal(spoilt[::2], clean[::2])


@pytest.mark.parametrize("is_calibrated_on", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda first, last, x, mask: last(mask.clamp(min=-4) + x.relu()),
        lambda first, last, x, mask: last((first(x) + mask).relu()),
        lambda first, last, x, mask: last((F.max_pool2d(first(x), 3, 1, 1) + mask).sigmoid()),
        lambda first, last, x, mask: (last(x) + mask).softmax(1),
    ],
    ids=["clamp", "residual", "sum", "softmax"],
)
def test_an_infinity_that_the_model_removes_does_no_harm(function, is_calibrated_on):
    layers = [nn.Conv2d(8, 8, 1).requires_grad_(False) for _ in range(2)]
    model, x, plain = Function(lambda *inputs: function(*layers, *inputs)), *torch.randn(2, 2, 8, 9, 9)
    mask = plain.clone()
    mask[:, 0, 4] = -math.inf
    calibration = [(x, mask if is_calibrated_on else plain), (x, plain - 2)]
    module = rushlight.load(rushlight.export(model, (x, plain), quantize="int8-static", calibration=calibration).buffer)
    assert np.linalg.norm(module(x, mask) - model(x, mask).numpy()) < LOSS * model(x, mask).norm()


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + F.pad(torch.zeros(1, 11, 11), [1, 0], value=-100))[..., 1:],
        lambda a, b: F.max_pool2d(a.masked_fill(torch.arange(12) % 2 == 0, -100), 2),
        lambda a, b: torch.cat([a[:, :12], (1000 * b.abs())[:, :12].log1p()], 1),
        lambda a, b: torch.cat([a[:, :12], 1000 * b[:, :12]], 1) / torch.tensor([1.0] * 12 + [1e3] * 12).view(-1, 1, 1),
    ],
    ids=["crop", "pool", "logarithm", "division"],
)
def test_loud_values_that_are_dropped_or_scaled_down_cost_no_precision(function):
    kernels_for(Between(function))


@pytest.mark.parametrize("is_depthwise", [False, True])
def test_no_pair_of_weights_can_saturate(is_depthwise):
    channels = 1 if is_depthwise else 6
    weight = torch.cat([torch.randn(5000, 25, channels), 1 + torch.rand(5000, 25, channels) / 50])
    order = word_order([5, 5], channels, is_depthwise, 1, [1, 1])
    whole, scales = rounded(weight, order)
    assert whole.abs().max() <= 127
    assert in_words(whole.flatten(1), order).unflatten(1, [-1, 2]).sum(2).abs().max() <= 128
    errors = weight / scales.view(-1, 1, 1) - whole
    assert errors.abs().max() < 1
    assert errors.sum(1).abs().max() < 0.501


def test_verification_notices_a_kernel_that_is_a_level_off(monkeypatch):
    finish = byte_operators.finish
    monkeypatch.setattr(byte_operators, "finish", lambda x, *rest: finish(x, *rest) + 0.1)
    with pytest.raises(rushlight.ExportError, match="first operator that diverges is rushlight::requantize"):
        export(nn.Conv2d(3, 8, 3), torch.randn(2, 3, 9, 9))
