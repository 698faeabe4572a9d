"""Special functions over their whole ranges, against eager PyTorch in float64."""

import math

import mpmath
import pytest
import torch

from rushlight.runtime.kernels.tests.eager import run_eager, run_kernel, to_torch

POSITIVE = torch.cat([torch.logspace(-12, 12, 97, dtype=torch.float64), torch.linspace(0.03, 40, 200).double()])
EDGES = torch.tensor([0.0, -0.0, 1, 2, math.inf, math.nan]).double()
NEGATIVE = -torch.cat([torch.linspace(0.013, 25.7, 100), torch.tensor([1e-20])]).double()
REALS = torch.cat([POSITIVE, EDGES, NEGATIVE])
FRACTIONS = torch.cat(
    [torch.logspace(-300, 0, 200, dtype=torch.float64), torch.linspace(-0.1, 1.1, 99).double(), EDGES]
)
SHAPES = torch.cat([torch.logspace(-3, 4, 22, dtype=torch.float64), EDGES[2:]])[:, None]
NEAR_SHAPES = torch.cat([SHAPES + SHAPES.sqrt() * torch.linspace(-6, 6, 25), POSITIVE.expand(len(SHAPES), -1)], 1)

# The tolerances are those of PyTorch's own series.
CALLS = [
    *[(name, [REALS], 1e-12) for name in ["lgamma", "digamma", "special_i0e", "special_i1e", "special_erfcx"]],
    *[(name, [REALS.clamp(max=700)], 1e-12) for name in ["i0", "special_i1"]],
    ("special_ndtri", [FRACTIONS], 1e-12),
    *[("polygamma", [order, REALS], 1e-8 if order == 1 else 1e-10) for order in (0, 1, 2, 3, 8)],
    (
        "special_zeta",
        [torch.tensor([0.5, 1, 1.001, 2, 2.5, 7, 40, 300]).double()[:, None], REALS[REALS.abs() < 1e7]],
        1e-10,
    ),
    *[(name, [SHAPES, NEAR_SHAPES], 1e-8) for name in ["igamma", "igammac"]],
    *[(name, [EDGES[:, None], EDGES], 1e-12) for name in ["igamma", "igammac"]],
]


@pytest.mark.parametrize(("name", "args", "share"), CALLS, ids=[call[0] for call in CALLS])
def test_function(name, args, share):
    [actual], [expected] = run_kernel(f"aten::{name}.out", args, {}), run_eager(f"aten::{name}.out", args, {})
    # Near a zero of the function no relative error is small.
    least = 1e-14 if name in ("lgamma", "digamma", "polygamma", "igamma", "igammac") else 1e-300
    torch.testing.assert_close(to_torch(actual), expected, rtol=share, atol=least, equal_nan=True)


@pytest.mark.parametrize("shape", [9e4, 1.1e5, 1e6])
def test_the_incomplete_gamma_function_beyond_eagers_reach(shape):
    points = shape + shape**0.5 * torch.tensor([-6, -2, -1e-3, 0, 1, 3, 6]).double()
    [actual] = run_kernel("aten::igammac.out", [torch.tensor(shape).double(), points], {})
    expected = [float(mpmath.gammainc(shape, x, mpmath.inf, regularized=True)) for x in points.tolist()]
    assert actual == pytest.approx(expected, rel=1e-11, abs=0)
