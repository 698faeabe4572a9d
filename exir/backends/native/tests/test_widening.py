"""A bfloat16 or float16 model is fused as its float32 twin is, and still rounds where it relies on that."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import rushlight
from rushlight.exir.backends.native.storage import NARROW_DTYPES
from rushlight.exir.backends.native.tests.fusion import Formula, weight_dtypes
from rushlight.exir.tests.matching import as_tensor, kernels_of, matches_eager

CAST = "dim_order_ops::_to_dim_order_copy"
each_dtype = pytest.mark.parametrize("dtype", NARROW_DTYPES, ids=str)


def fused_in(program):
    """Chains aside, which only take in casts here."""
    fused = [name.removeprefix("rushlight::") for name in kernels_of(program) if name.startswith("rushlight::")]
    return [name for name in fused if name != "elementwise"]


def rms_norm(weight, x):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def spelled_attention(q, k, v, mask):
    return F.softmax(q @ k.mT * 0.25 + mask, -1, dtype=torch.float32).to(q.dtype) @ v


def decoder(table, norm, qkv, gate, down, ids):
    x = F.embedding(ids, table)
    q, k, v = qkv(rms_norm(norm, x)).unflatten(-1, [4, 16]).transpose(1, 2).split([2, 1, 1], 1)
    k, v = (part[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for part in (k, v))
    x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
    return F.linear(x + down(F.silu(gate(x))), table)


def images(net, x):
    return net(x).mean([2, 3])


HEADS = [randn(2, 3, 9, 16) for _ in range(3)]
CASES = {
    "linear": (
        lambda: nn.Sequential(nn.Linear(40, 300), nn.GELU(), nn.Linear(300, 300)),
        [randn(5, 40)],
        "linear " * 2,
    ),
    "shared product": (lambda: Formula(lambda w, x: x @ w.T @ w.T, randn(200, 200)), [randn(3, 200)], "linear " * 2),
    "layer norm": (lambda: Formula(lambda norm, x: norm(x), nn.LayerNorm(40)), [randn(5, 40)], "layer_norm"),
    "attention": (lambda: Formula(F.scaled_dot_product_attention), [*HEADS, randn(9, 9)], "attention"),
    "spelled attention": (lambda: Formula(spelled_attention), [*HEADS, randn(2, 1, 9, 9)], "attention"),
    "decoder": (
        lambda: Formula(decoder, randn(1100, 32), randn(32), nn.Linear(32, 64), nn.Linear(32, 48), nn.Linear(48, 32)),
        [torch.randint(1100, [2, 7])],
        "embedding rms_norm linear attention linear linear linear",
    ),
    "images": (
        lambda: Formula(
            images,
            nn.Sequential(
                *(nn.ZeroPad2d(1), nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), nn.ReLU(), nn.MaxPool2d(2)),
                *(nn.Conv2d(20, 20, 3, groups=20), nn.GroupNorm(2, 20), nn.SiLU(), nn.InstanceNorm2d(20, affine=True)),
                *(nn.Conv2d(20, 90, 1), nn.Hardswish()),
            ),
        ),
        [randn(2, 3, 12, 12)],
        "conv2d max_pool2d depthwise_conv2d group_norm group_norm conv2d spatial_mean",
    ),
}


def in_dtype(inputs, dtype):
    return tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)


@each_dtype
@pytest.mark.parametrize("case", CASES)
def test_it_is_fused_and_rounds_once(case, dtype):
    build, inputs, fused = CASES[case]
    model, inputs = build().eval().to(dtype), in_dtype(inputs, dtype)
    program = rushlight.export(model, inputs)
    assert fused_in(program) == fused.split()
    assert weight_dtypes(model, *inputs) <= {dtype}
    # Only the inputs and the output are converted, and a chain may do that itself.
    kernels = kernels_of(program)
    assert kernels.count(CAST) + kernels.count("rushlight::elementwise") == sum(x.dtype is dtype for x in inputs) + 1
    with torch.no_grad():
        eager, exact = model(*inputs), copy.deepcopy(model).double()(*in_dtype(inputs, torch.float64))
    result = as_tensor(rushlight.load(program.buffer)(*inputs))
    assert result.dtype is dtype
    torch.testing.assert_close(result.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=1e-5 * exact.abs().max())
    assert (result - exact).norm() <= 1.001 * (eager - exact).norm()


def doubling():
    """A layer whose results are exact in any dtype."""
    layer = nn.Linear(16, 16, bias=False)
    layer.weight.data = 2 * torch.eye(16)
    return layer


def against_infinity(y):
    y = y * 30000
    limit = torch.where(y.isinf().any(), torch.finfo(y.dtype).max - 1000, torch.finfo(y.dtype).max)
    return y.clamp(-limit, limit) / 1024


@each_dtype
@pytest.mark.parametrize(
    "function",
    [
        lambda y: (wide := y.float() * 0.3) - wide.to(y.dtype).float(),
        lambda y: (y.float() * 30000).to(y.dtype) / 1024,
        lambda y: y.float().mul(0.3).softmax(-1).to(y.dtype).float(),
        lambda y: (z := y * 37) - z.floor(),
        lambda y: (z := y * 37).flatten() - z.flatten().round(),
        lambda y: (z := y * 0.3) == z.amax(-1, keepdim=True),
        lambda y: y + 1.5 / torch.finfo(y.dtype).eps - 1.5 / torch.finfo(y.dtype).eps,
        lambda y: (y * 30000).nan_to_num(0, 1, -1),
        lambda y: (y * 0.3).view(torch.int16),
        lambda y: y * torch.arange(2049, 2065).to(y.dtype),
        against_infinity,
    ],
)
def test_rounding_that_shows_is_kept(function, dtype):
    model = nn.Sequential(doubling(), Formula(function)).to(dtype)
    assert fused_in(matches_eager(model, (randn(5, 16).to(dtype),), share=0)) == ["linear"]


@each_dtype
@pytest.mark.parametrize("how", ["added", "constant", "filled"])
def test_the_lowest_number_hides_even_a_whole_row(how, dtype):
    hidden, lowest = torch.ones(9, 9, dtype=torch.bool).triu(), torch.finfo(dtype).min
    constant = torch.zeros(9, 9, dtype=dtype).masked_fill(hidden, lowest)
    functions = {
        "added": lambda q, k, v, hidden: spelled_attention(q, k, v, hidden.to(dtype) * lowest),
        "constant": lambda q, k, v, hidden: spelled_attention(q, k, v, constant),
        "filled": lambda q, k, v, hidden: (q @ k.mT / 4).masked_fill(hidden, lowest).softmax(-1) @ v,
    }
    program = matches_eager(functions[how], (*in_dtype(HEADS, dtype), hidden), share=2 * torch.finfo(dtype).eps)
    assert fused_in(program) == ["attention"]


def test_so_it_does_as_the_first_operand_and_of_the_full_size():
    heads = in_dtype(HEADS, torch.float16)
    mask = torch.full((9, 9), -65504.0).half().triu().expand(*heads[0].shape[:2], 9, 9).contiguous()
    matches_eager(lambda q, k, v, mask: (mask + q @ k.mT / 4).softmax(-1) @ v, (*heads, mask), share=2**-9)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.rows = doubling(), nn.Buffer(torch.zeros(64, 16))

    def forward(self, x, places):
        self.rows[places] = self.layer(x) * 0.3
        return self.layer(self.rows[:4])


@each_dtype
def test_state_keeps_its_dtype_and_is_written_in_place(dtype):
    runs = [(randn(2, 16).to(dtype), torch.tensor(places)) for places in ([0, 3], [1, 9])]
    program = matches_eager(Cache().to(dtype), runs[0], *runs, share=0)
    assert fused_in(program) == ["linear", "linear"]
    assert "aten::index_put_" in kernels_of(program)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x @ x.T + x.shape[0]).softmax(-1),
        lambda x: (x @ x.T + (x[:, 0] > 0)).softmax(-1),
        lambda x: torch.native_layer_norm(x, [16], None, None, 1e-5),
        lambda x: torch.var_mean(x, 1),
        lambda x: x.mean(1, dtype=torch.float64) + x.float().mean(1, dtype=torch.float16),
        lambda x: torch.addmm(x[:, :1], x, x.T, beta=0.5, alpha=2),
        lambda x: x[:, :0] @ x.T[:0] + 1,
        lambda x: (x @ x.T).split([1, x.shape[0] - 1])[0].long(),
        lambda x: torch.cat([x @ x.T, x.double(), x.bfloat16()], 1),
        lambda x: F.max_pool2d(F.conv2d(x[None], x[None, None, :2, :2]), 1, return_indices=True),
        lambda x: F.linear(x, x) * x.sum().double() * x.mean(1).sum(),
    ],
)
def test_unusual_calls(function):
    runs = [(torch.randint(-3, 4, [rows, 16]).half(),) for rows in (5, 7)]
    matches_eager(function, runs[0], *runs, dynamic_shapes=(({0: torch.export.Dim.AUTO(min=4, max=9)},),), share=2**-9)


def test_dynamic_sizes_and_branches():
    def function(a, b, x):
        return torch.cond(x.sum() > 0, lambda x: a(x).relu() * x.shape[0], lambda x: b(x).flatten().view(-1, 16), (x,))

    runs = [(sign * torch.rand(rows, 16).bfloat16(),) for sign, rows in [(1, 4), (-1, 7), (1, 2)]]
    program = matches_eager(
        Formula(function, doubling(), doubling()).bfloat16(), runs[0], *runs, max_sizes={0: 9}, share=2**-7
    )
    assert fused_in(program) == ["linear", "linear"]


@pytest.mark.parametrize("layer", [nn.ConvTranspose2d(64, 64, 4), nn.Conv3d(1, 9000, (4, 1, 1))], ids=["turned", "3-D"])
def test_a_weight_that_is_not_packed_stays_in_16_bits(layer):
    x = randn(1, layer.in_channels, *[4] * (layer.weight.ndim - 2)).bfloat16()
    program = matches_eager(layer.bfloat16(), (x,), share=2**-7)
    assert len(program.buffer) < 1.1 * (layer.weight.nbytes + layer.bias.nbytes)


def test_a_weight_that_a_float32_model_widens_itself_is_packed():
    model, x = Formula(lambda w, x: F.linear(x, w.float()), randn(300, 300).half()), randn(2, 300)
    assert kernels_of(matches_eager(model, (x,))) == ["rushlight::linear"]
    assert weight_dtypes(model, x) == {torch.float16}


def test_a_norm_that_reads_its_input_in_both_dtypes_is_fused():
    def norm(x):
        return x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)

    assert fused_in(matches_eager(norm, (randn(5, 16).half(),))) == ["rms_norm"]


def test_arithmetic_with_no_layer_is_left_as_it_is():
    program = matches_eager(lambda x: (x * 3 + 1) * x, (randn(5, 16).bfloat16(),), share=0)
    assert CAST not in kernels_of(program)


@each_dtype
@pytest.mark.parametrize(("mode", "error"), [("int16", 0.01), ("int8", 0.03), ("int8-static", 0.05), ("int4", 0.2)])
def test_it_can_be_quantized(mode, error, dtype):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)).to(dtype), randn(32, 64).to(dtype)
    program = rushlight.export(model, x, quantize=mode, calibration=[(x,)] if mode == "int8-static" else None)
    result, expected = as_tensor(rushlight.load(program.buffer)(x)), model(x).detach()
    assert result.dtype is dtype
    assert not program.quantization.left_in_float
    assert program.quantization.float_bytes == 2 * model[0].weight.nbytes
    assert (result - expected).float().norm() < error * expected.float().norm()
