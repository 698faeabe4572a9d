"""Linear layers and convolutions take in what follows them, and leave alone what they can't."""

import gc
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import rushlight
from rushlight.exir.backends.native.tests.fusion import Formula, kernels_of, without_copies
from rushlight.exir.ir.nodes import constant_of
from rushlight.exir.tests.matching import kernels_of as file_kernels
from rushlight.exir.tests.matching import matches_eager


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "clamp": lambda x: x.clamp(max=0.25),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "spelled gelu": lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
    "spelled gelu_tanh": lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x**3.0))),
    "factored gelu_tanh": lambda x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
    "spelled quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "spelled silu": lambda x: x.sigmoid() * x,
    "spelled hardswish": lambda x: x * F.relu6(x + 3) / 6,
    "spelled hardsigmoid": lambda x: F.relu6(x + 3) / 6,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_joins_its_linear_layer(name):
    model = Formula(lambda layer, x: ACTIVATIONS[name](layer(x)), nn.Linear(12, 19))
    assert kernels_of(model, 3 * randn(2, 5, 12)) == ["linear"]


def test_a_formula_that_is_nearly_an_activation_stays():
    model = Formula(lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.414)))
    assert "gelu" not in kernels_of(model, randn(50))


def test_a_value_with_another_use_is_not_fused_away():
    model = Formula(lambda layer, x: (y := layer(x)).relu() @ y, nn.Linear(4, 4))
    assert kernels_of(model, randn(4, 4)) == ["linear", "relu", "mm"]


def test_scales_shifts_and_a_residual_join_a_linear_layer_at_every_size():
    model = Formula(lambda layer, gain, x: ((layer(x) - 1) * gain / 3 + gain + x).relu(), nn.Linear(20, 20), randn(20))
    assert kernels_of(model, randn(2, 7, 20), other_inputs=(randn(1, 1, 20),), max_sizes={0: 4, 1: 9}) == ["linear"]


@pytest.mark.parametrize(
    "function",
    [lambda w, b, x: x @ w + b, lambda w, b, x: torch.addmm(b, x.view(-1, 6), w).view(2, 3, 5).tanh()],
    ids=["matmul", "addmm"],
)
def test_a_product_with_a_constant_is_a_linear_layer(function):
    assert kernels_of(Formula(function, randn(6, 5), randn(5)), randn(2, 3, 6)) == ["linear"]


def test_a_weight_that_is_an_input_is_multiplied_as_it_is():
    assert without_copies(kernels_of(Formula(F.linear), randn(2, 3, 6), randn(5, 6), randn(5))) == ["addmm"]


def test_a_tied_table_is_stored_once():
    model = Formula(lambda table, ids: F.linear(F.embedding(ids, table), table) * 2, randn(1001, 64))
    ids = torch.tensor([[0, 17, 1000]])
    assert kernels_of(model, ids) == ["embedding", "linear"]
    program = rushlight.export(model, ids)
    assert len(program.buffer) < 1.1 * model.parts[0].nbytes
    with pytest.raises(rushlight.RunError, match="index 1001 is outside a table of 1001 rows"):
        rushlight.load(program.buffer)(ids + 1)


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"kernel_size": 3}, "conv2d"),
        ({"kernel_size": 1, "bias": False}, "conv2d"),
        ({"kernel_size": (2, 5), "dilation": (3, 1), "groups": 4}, "conv2d"),
        ({"kernel_size": 5, "groups": 20}, "depthwise_conv2d"),
        ({"kernel_size": 4, "groups": 20}, "depthwise_conv2d"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_residual_block_is_one_call(options, kernel):
    conv = nn.Conv2d(20, 20, padding="same", **options)
    model = Formula(lambda conv, norm, x: (norm(conv(x)) + x).relu(), conv, nn.BatchNorm2d(20))
    sizes = {"other_inputs": (randn(3, 20, 30, 6),), "max_sizes": {0: 3, 2: 30, 3: 30}}
    assert without_copies(kernels_of(model, randn(2, 20, 13, 11), **sizes)) == [kernel]


@pytest.mark.parametrize(("groups", "kernel"), [(1, "conv2d"), (6, "depthwise_conv2d")])
def test_a_padded_convolution_of_one_axis_is_one_call(groups, kernel):
    model = Formula(lambda conv, x: F.gelu(conv(F.pad(x, [3, 0])) + x), nn.Conv1d(6, 6, 4, groups=groups))
    assert without_copies(kernels_of(model, randn(2, 6, 31))) == [kernel]


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"kernel_size": 2, "stride": 2}, "conv_transpose2d"),
        ({"kernel_size": 4, "stride": 2, "padding": 1, "groups": 2, "bias": False}, "conv_transpose2d"),
        ({"kernel_size": 3, "stride": (2, 5), "padding": (1, 0), "output_padding": (1, 4)}, "conv_transpose2d"),
        ({"kernel_size": (1, 3), "padding": (0, 3)}, "conv_transpose2d"),
        ({"kernel_size": (3, 2), "padding": 1, "dilation": (1, 3), "output_padding": (0, 2), "groups": 2}, "conv2d"),
        ({"kernel_size": 3, "dilation": 2, "stride": 2}, "conv_transpose2d"),
    ],
    ids=str,
)
def test_a_transposed_convolution_is_one_call(options, kernel):
    layers = nn.Sequential(nn.ConvTranspose2d(18, 70, **options), nn.BatchNorm2d(70), nn.SiLU())
    sizes = {"other_inputs": (randn(3, 18, 30, 11),), "max_sizes": {0: 3, 2: 30}}
    assert without_copies(kernels_of(Formula(nn.Sequential.__call__, layers), randn(2, 18, 5, 11), **sizes)) == [kernel]


@pytest.mark.parametrize(
    ("norm", "kernel"),
    [(nn.GroupNorm(3, 9), "group_norm"), (nn.InstanceNorm1d(9), "group_norm"), (nn.BatchNorm1d(9), "channel_affine")],
)
def test_a_signal_stays_channels_last_through_a_norm(norm, kernel):
    layers = nn.Sequential(nn.Conv1d(2, 9, 3), nn.ReLU(), norm, nn.GELU(), nn.ConvTranspose1d(9, 8, 5, 3))
    sizes = {"other_inputs": (randn(3, 2, 40),), "max_sizes": {0: 3}}
    kernels = kernels_of(Formula(nn.Sequential.__call__, layers), randn(2, 2, 40), **sizes)
    assert kernels == ["clone", "conv2d", kernel, "conv_transpose2d", "clone"]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_long_lines_are_resized(mode, channels_last):
    def resized(conv, x):
        x = conv(x)[:, 2:] if channels_last else x
        sizes = [(31, 97), (5, 60), (20, 17), (4, 33)]
        smooth = [] if mode == "nearest" else [F.interpolate(x, size, mode=mode, antialias=True) for size in sizes]
        return torch.cat([y.flatten() for y in smooth + [F.interpolate(x, size, mode=mode) for size in sizes]])

    kernels_of(Formula(resized, nn.Conv2d(3, 21, 1)), randn(2, 3, 9, 40))


def test_a_large_window_finds_its_first_maximum_or_its_last_nan():
    x = randn(2, 3, 25, 40).round()
    x[0, 1, 3, 4] = x[0, 1, 7, 2] = torch.nan
    x[1, 2] = -torch.inf
    kernels_of(Formula(lambda x: F.adaptive_max_pool2d(x, (2, 3), return_indices=True)[1].float()), x)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_resizing_needs_no_copy(mode):
    def enlarged(first, second, x):
        return F.interpolate(second(F.interpolate(first(x), scale_factor=1.5, mode=mode)), scale_factor=3, mode=mode)

    kernels = kernels_of(Formula(enlarged, nn.Conv2d(3, 20, 1), nn.Conv2d(20, 5, 1)), randn(2, 3, 6, 14))
    assert kernels.count("clone") == 1


@pytest.mark.parametrize(("mode", "axes"), [("nearest", 1), ("linear", 1), ("nearest-exact", 3), ("trilinear", 3)])
def test_resizing_signals_and_volumes_is_one_call(mode, axes):
    model = Formula(lambda x: F.interpolate(x, scale_factor=2.5, mode=mode))
    assert len(kernels_of(model, randn(2, 3, *[7] * axes))) == 1


def test_images_stay_channels_last_from_layer_to_layer():
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Conv2d(8, 16, 3, groups=8))
    kernels = kernels_of(Formula(lambda layers, x: layers(x), layers), randn(1, 3, 33, 30))
    assert kernels == ["clone", "conv2d", "max_pool2d", "conv2d", "clone"]


def test_a_dense_block_and_its_pooling_change_no_layout():
    def block(first, norm, second, x):
        y = first(x)
        return F.silu(norm(torch.cat([y, second(y)], 1))).mean([-1, -2])

    model = Formula(block, nn.Conv2d(3, 5, 1), nn.BatchNorm2d(9), nn.Conv2d(5, 4, 1))
    kernels = kernels_of(model, randn(2, 3, 20, 21), other_inputs=(randn(1, 3, 2, 21),), max_sizes={0: 2, 2: 20})
    assert kernels[:6] == ["clone", "conv2d", "conv2d", "cat", "channel_affine", "spatial_mean"]


def test_a_scaled_weight_is_not_kept_beside_its_panels():
    graph = rushlight.exir.lower(
        rushlight.exir.trace(nn.Sequential(nn.Conv2d(3, 5, 2), nn.BatchNorm2d(5)), [1, 3, 4, 4])
    )
    constants = [
        constant_of(item)
        for item in gc.get_objects()
        if type(item) is torch.fx.Node and item.graph is graph._method.graph
    ]
    assert {constant.shape for constant in constants if constant is not None and constant.ndim == 4} == {(1, 1, 12, 16)}


def test_a_slice_of_a_layers_weight_is_quantized_too():
    model = Formula(lambda w, x, ids: F.linear(x, w) + F.embedding(ids, w[:200]), randn(256, 256))
    program = rushlight.export(model, (randn(3, 256), torch.arange(3)), quantize="int8", verify=False)
    assert {"rushlight::quantized_linear", "rushlight::quantized_embedding"} <= set(file_kernels(program))


def test_a_mean_over_the_pixels_is_fused():
    model = Formula(lambda conv, x: conv(x).mean([2, 3], keepdim=True), nn.Conv2d(3, 5, 1))
    assert without_copies(kernels_of(model, randn(2, 3, 9, 7))) == ["conv2d", "spatial_mean"]


def test_an_epilogue_reaches_through_a_permutation():
    def block(layer, gain, x):
        return layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) * gain + x

    assert without_copies(kernels_of(Formula(block, nn.Linear(5, 5), randn(5, 1, 1)), randn(2, 5, 5, 5))) == ["linear"]


def test_a_factor_along_another_axis_stays():
    model = Formula(lambda conv, gain, x: conv(x) * gain, nn.Conv2d(5, 5, 1), randn(5))
    assert without_copies(kernels_of(model, randn(1, 5, 5, 5))) == ["conv2d", "mul"]


def inverted_residual(outer, wide, kernel=3, stride=1, padding=1, features=None):
    return (
        nn.Conv2d(outer, wide, 1),
        nn.Conv2d(wide, wide, kernel, stride, padding, groups=wide),
        nn.Conv2d(wide, features or outer, 1),
    )


@pytest.mark.parametrize(
    ("block", "kernels"),
    [
        (lambda a, b, c, x: c(F.relu6(b(F.silu(a(x))))) + x, ["separable_conv2d"]),
        (lambda a, b, c, x: c((y := b(a(x)).tanh()) * y[:1]), ["separable_conv2d", "mul", "conv2d"]),
        (lambda a, b, c, x: c(b(a(x).atan()).relu()).sigmoid(), ["conv2d", "atan", "separable_conv2d"]),
        (lambda a, b, c, x: c(b(y := a(x)) + y), ["conv2d", "depthwise_conv2d", "conv2d"]),
    ],
    ids=["all three", "no projection", "no expansion", "a residual inside"],
)
def test_large_images_go_through_a_separable_block_line_by_line(block, kernels):
    model = Formula(block, *inverted_residual(7, 150))
    sizes = {"other_inputs": (randn(3, 7, 30, 31),), "max_sizes": {0: 3}}
    assert without_copies(kernels_of(model, randn(2, 7, 30, 31), **sizes)) == kernels


@pytest.mark.parametrize("backend", ["native", "xnnpack"])
@pytest.mark.parametrize("expands", [True, False])
@pytest.mark.parametrize("windows", [(5, 2, 2), (3, 2, 0), (2, 3, 1), ((7, 1), 1, (9, 0)), (1, 1, 0)], ids=str)
def test_a_separable_block_takes_any_window(windows, expands, backend):
    first, *rest = inverted_residual(5, 250, *windows, features=70)
    model = nn.Sequential(*[first, nn.Hardswish()] * expands, rest[0], nn.ReLU(), rest[1])
    x = randn(2, 5 if expands else 250, 73, 75)
    program = matches_eager(model, (x,), backend=backend, verify=False, share=1e-5)
    assert backend != "native" or "rushlight::separable_conv2d" in file_kernels(program)
    alone, shared = (rushlight.load(program.buffer, threads=threads)(x) for threads in (1, 3))
    assert (alone == shared).all()


def test_small_images_keep_their_layers_apart():
    model = Formula(lambda a, b, c, x: c(b(a(x))), *inverted_residual(7, 150))
    assert without_copies(kernels_of(model, randn(1, 7, 14, 14))) == ["conv2d", "depthwise_conv2d", "conv2d"]


@pytest.mark.parametrize(
    "norm",
    [nn.GroupNorm(3, 21), nn.GroupNorm(1, 21, affine=False), nn.InstanceNorm2d(21), nn.InstanceNorm2d(21, affine=True)],
    ids=str,
)
def test_a_group_norm_changes_no_layout(norm):
    model = Formula(lambda a, norm, b, x: b(F.silu(norm(a(x) + 3))), nn.Conv2d(3, 21, 1), norm, nn.Conv2d(21, 2, 1))
    kernels = kernels_of(model, randn(2, 3, 19, 17), other_inputs=(randn(3, 3, 2, 17),), max_sizes={0: 3, 2: 20})
    assert kernels == ["clone", "conv2d", "group_norm", "conv2d", "clone"]


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (nn.InstanceNorm1d(4), randn(2, 4, 9)),
        (nn.InstanceNorm2d(4), randn(2, 4, 3, 3)),
        (nn.InstanceNorm2d(4, track_running_stats=True), randn(2, 4, 3, 3)),
        (nn.Sequential(nn.Conv2d(4, 4, 1), nn.InstanceNorm2d(4)).double(), randn(2, 4, 3, 3).double()),
        (nn.Sequential(nn.Conv3d(4, 4, 1), nn.InstanceNorm3d(4)), randn(2, 4, 3, 3, 3)),
        (
            Formula(lambda conv, x: F.instance_norm(conv(x).permute(0, 3, 1, 2)).view(2, -1), nn.Conv2d(4, 4, 1)),
            randn(2, 4, 5, 3),
        ),
    ],
    ids=["1d", "no convolution", "running statistics", "float64", "3d", "viewed"],
)
def test_other_instance_norms(model, x):
    matches_eager(model, (x,))


@pytest.mark.parametrize("options", [{}, {"count_include_pad": False}, {"divisor_override": 5}], ids=str)
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_average_pooling_of_channels_last_images(options, ceil_mode):
    model = Formula(lambda conv, x: F.avg_pool2d(conv(x), (4, 3), (3, 2), 1, ceil_mode, **options), nn.Conv2d(3, 21, 1))
    assert kernels_of(model, randn(2, 3, 12, 10)) == ["clone", "conv2d", "avg_pool2d", "clone"]
