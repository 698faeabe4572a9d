"""What OpInfo's float32 samples leave out: other dtypes, NaN, ties, and random operators."""

import pytest
import torch
import torch.nn.functional as F

import rushlight
from rushlight.exir.tests.matching import Function, assert_matches, matches_eager

aten = torch.ops.aten
AWKWARD = torch.tensor([[2, torch.nan, -0.0, 2, 1e-40], [1, 3, 1, 3, -torch.inf], [torch.nan] * 5])
TIED = torch.tensor([[3, 1, 3, 1, 2, 3], [0, 0, 5, 5, 5, 0]])

CASES = {
    "median": (lambda x: (x.median(1), x.nanmedian(1), x.median(), x.nanmedian()), AWKWARD),
    "median of ties": (lambda x: (x.median(1), x.median(0, keepdim=True), x.mode(1)), TIED),
    "unique": (lambda x: (x.unique(return_inverse=True, return_counts=True), x.unique_consecutive()), TIED),
    "frexp": (lambda x: (x.frexp(), (x.double() * 1e-275).frexp()), AWKWARD),
    "fmax": (lambda x: (x.fmax(x.flip(1)), x.fmin(x.flip(0)), x.angle(), x.copysign(-1)), AWKWARD),
    "shifts": (lambda x: (x << 2, -x >> 1, x << x), TIED),
    "conjugate": (lambda z: (z.conj() * z, z.conj().imag, z.angle()), torch.complex(TIED.float(), TIED.flip(1) - 2.0)),
    "spectrogram": (
        lambda x: x.stft(16, window=torch.hann_window(16), return_complex=True).abs(),
        torch.arange(99.0).sin(),
    ),
    "broadcast mask": (lambda x: x[:, :1].masked_select(x > 0), TIED),
}


@pytest.mark.parametrize("name", CASES)
def test_matches(name):
    function, x = CASES[name]
    matches_eager(function, (x,))


@pytest.mark.parametrize("backend", ["native", "portable"])
@pytest.mark.parametrize("function", [torch.index_add, torch.index_copy])
def test_a_negative_index_fails_where_it_does_in_pytorch(function, backend):
    inputs = torch.zeros(2, 4), torch.tensor([3, 0]), torch.ones(2, 2)
    program = matches_eager(lambda x, index, source: function(x, 1, index, source), inputs, backend=backend)
    with pytest.raises(rushlight.RunError, match=r"index -1 is outside \[0, 4\)"):
        rushlight.load(program.buffer)(inputs[0], inputs[1] - 1, inputs[2])


SAME_DRAWS = {
    "like": lambda x: (torch.rand_like(x), torch.randn_like(x), torch.randint_like(x, 3, 9)),
    "uniform": lambda x: x.clone().uniform_(-2, 5),
    "normal": lambda x: (torch.normal(x, 2.0), torch.normal(1.0, x), x.clone().normal_(1, 2)),
    "bernoulli": torch.bernoulli,
}


@pytest.mark.parametrize("name", SAME_DRAWS)
def test_a_seed_gives_pytorchs_numbers(name):
    x = torch.linspace(0.1, 0.9, 48).view(2, 24)
    module = rushlight.load(rushlight.export(Function(SAME_DRAWS[name]), x).buffer)
    module.seed(7)
    torch.manual_seed(7)
    assert_matches(module(x), SAME_DRAWS[name](x))


SAME_DISTRIBUTION = {
    "exponential": lambda x: x.clone().exponential_(2),
    "geometric": lambda x: x.clone().geometric_(0.4),
    "log_normal": lambda x: x.clone().log_normal_(0, 0.5),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "multinomial": lambda x: x.multinomial(2).float(),
    "multinomial with replacement": lambda x: x.multinomial(4, replacement=True).float(),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x)[:, 0],
}


@pytest.mark.parametrize("name", SAME_DISTRIBUTION)
def test_draws_have_pytorchs_distribution(name):
    x = torch.tensor([0.1, 0.0, 0.6, 0.3]).repeat(20_000, 1)
    module = rushlight.load(rushlight.export(Function(SAME_DISTRIBUTION[name]), x).buffer)
    module.seed(0)
    torch.manual_seed(0)
    ours, theirs = torch.from_numpy(module(x)).flatten(), SAME_DISTRIBUTION[name](x).flatten()
    for point in theirs.quantile(torch.linspace(0.1, 0.9, 5), interpolation="lower"):
        assert abs((ours <= point).float().mean() - (theirs <= point).float().mean()) < 0.02


def test_as_strided_is_refused_where_it_would_see_around_its_input():
    part = torch.arange(20.0)[5:15]
    matches_eager(lambda x: x.as_strided((2, 2), (1, 2)) + 1, (part,))
    with pytest.raises(rushlight.ExportError, match="pass a contiguous copy"):
        rushlight.export(Function(lambda x: x.as_strided((2, 2), (1, 2), 0)), part, verify=False)


def norm_gradients(x):
    weight, wanted = x[0, :, 0] + 1, [True] * 3
    _, mean, spread = aten.native_group_norm(x, weight, weight, 2, 4, 6, 2, 1e-5)
    of_group = aten.native_group_norm_backward(x.cos(), x, mean, spread, weight, 2, 4, 6, 2, wanted)
    _, mean, spread = aten.native_layer_norm(x, [6], x[0, 0], x[0, 1], 1e-5)
    return of_group, aten.native_layer_norm_backward(x.cos(), x, [6], mean, spread, x[0, 0], x[0, 1], wanted)


# The Core ATen operators that have neither a kernel nor an OpInfo entry of their own.
CORE = {
    "norm gradients": norm_gradients,
    "embedding gradient": lambda x: aten.embedding_dense_backward(x, (x[..., 0] > 0).long(), 3, -1, False),
    "empty_strided": lambda x: aten.empty_strided([2, 4, 6], [1, 12, 2]).copy_(x) + 1,
    "strides": lambda x: x * aten.sym_stride(x, 1) + aten.sym_storage_offset(x[1]),
    "col2im": lambda x: aten.col2im(x, [3, 4], [2, 2], [1, 1], [0, 0], [1, 1]),
    "resize_": lambda x: (x + 1).resize_(3, 5),
}


@pytest.mark.parametrize("name", CORE)
def test_core_aten(name):
    matches_eager(CORE[name], (torch.arange(48.0).sin().view(2, 4, 6),))
