"""Counts, the functions behind probability distributions, and fake quantization, through export."""

import pytest
import torch
import torch.nn.functional as F
from torch import distributions, nn, special
from torch.ao import quantization

import rushlight
from rushlight.exir.tests.matching import BACKENDS, matches_eager


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


COUNTS = {
    "votes": lambda x: torch.bincount(x.argmax(1), minlength=5),
    "as long as needed": lambda x: x.argmax(1).int().bincount(),
    "weights": lambda x: [torch.bincount(x.argmax(1), w, 2) for w in (x[:, 0], x[:, 1].double(), x.argmin(1))],
    "confusion": lambda x: torch.bincount(5 * x.argmax(1) + x.argmin(1), minlength=25).reshape(5, 5),
    "of a selection": lambda x: torch.bincount(x.argmax(1)[x[:, 0] > 0], minlength=3) / 2,
}


@pytest.mark.parametrize("name", COUNTS)
def test_bincount(name):
    runs = [(torch.randn(rows, 5) + shift,) for rows, shift in [(7, 0), (1, 0), (9, -9)]]
    matches_eager(COUNTS[name], runs[0], *runs, max_sizes={0: 9})


def test_bincount_of_an_input():
    runs = (torch.tensor([3, 0, 3]),), (torch.tensor([70_000, 1, 1]),)
    module = rushlight.load(matches_eager(lambda x: x.bincount(minlength=4), runs[0], *runs).buffer)
    for values, message in ([1, -1, 0], "-1"), ([2**20, 0, 0], "bincount counts values below"):
        with pytest.raises(rushlight.RunError, match=message):
            module(values)


def likelihoods(rate, counts):
    options, share = {"validate_args": False}, rate.sigmoid()
    gamma, beta = distributions.Gamma(rate, 2.0, **options), distributions.Beta(rate, counts + 1, **options)
    return (
        counts * rate.log() - rate - torch.lgamma(counts + 1),
        distributions.NegativeBinomial(rate, share, **options).log_prob(counts),
        distributions.Dirichlet(rate, **options).entropy(),
        distributions.VonMises(share, rate, **options).log_prob(counts),
        *(gamma.cdf(counts), gamma.entropy(), beta.log_prob(share), beta.entropy()),
        *(rate.polygamma(1), rate.polygamma(3), (rate + 1).mvlgamma(2), special.zeta(rate + 1, 2), rate.i0()),
        *(special.log_ndtr(-counts), special.ndtri(share), special.i1e(rate), special.gammaln(counts.long() + 1)),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_likelihoods(dtype):
    matches_eager(likelihoods, (torch.rand(6, dtype=dtype) * 5 + 0.1, torch.tensor([0, 1, 2, 7, 30, 3], dtype=dtype)))


def snaps(x, scales, zeros):
    return (
        torch.fake_quantize_per_tensor_affine(x, 0.03, 120, 0, 255),
        torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], -8, 7),
        torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -127, 127),
        torch.fake_quantize_per_channel_affine(x.T, scales, zeros + 0.25, 0, -20, 20),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_fake_quantization_rounds_ties_as_eager(dtype):
    grid = torch.tensor([0.1, 0.03]), torch.tensor([0, 3], dtype=torch.int32)
    halves = (torch.arange(-300, 300)[:, None] * grid[0] / 2).to(dtype)
    matches_eager(
        snaps,
        (halves, *grid),
        (halves, *grid),
        (halves[:3] * torch.nan, *grid),
        share=0,
        dynamic_shapes=(({0: torch.export.Dim("rows", max=999)}, None, None),),
    )


def test_learned_fake_quantization():
    def learned(x, scales, zeros):
        per_tensor = torch._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1], 0, 15)
        return per_tensor, torch._fake_quantize_learnable_per_channel_affine(x, scales, zeros, 1, 0, 15)

    matches_eager(learned, (torch.randn(50, 2), torch.tensor([0.1, 0.3]), torch.tensor([6.6, 2.5])), share=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_layer_that_snaps_its_weight(backend):
    class Snapped(nn.Linear):
        def forward(self, x):
            scales, zeros = torch.tensor([0.002, 0.005]), torch.zeros(2).int()
            weight = torch.fake_quantize_per_channel_affine(self.weight, scales, zeros, 0, -127, 127)
            return F.linear(torch.fake_quantize_per_tensor_affine(x, 0.03, 120, 0, 255), weight)

    matches_eager(Snapped(4, 2), (torch.randn(3, 4),), backend=backend)


def aware_of_quantization(version):
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    model = quantization.prepare_qat(model)
    model(torch.randn(8, 2, 4, 4))
    return model.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [0, 1], ids=["plain", "fused"])
def test_a_model_that_was_trained_aware_of_quantization(version):
    model = aware_of_quantization(version).apply(quantization.disable_observer)
    matches_eager(model, (torch.randn(2, 2, 4, 4),))


@pytest.mark.filterwarnings("ignore")
def test_a_fused_observer_must_be_off():
    with pytest.raises(rushlight.ExportError, match="disable_observer"):
        rushlight.export(aware_of_quantization(1), torch.randn(2, 2, 4, 4))
