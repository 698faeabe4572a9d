"""Each ATen kernel gives what PyTorch gives, and fails where PyTorch fails.

Set RUSHLIGHT_EXAMPLES to search for longer.
"""

import os

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rushlight import runtime
from rushlight.runtime.kernels.tests.cases import CASES, Draws
from rushlight.runtime.kernels.tests.eager import Closeness, assert_matches_eager

EXAMPLES = int(os.environ.get("RUSHLIGHT_EXAMPLES", 100))
DTYPES = runtime.operators()

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", sorted(CASES))
@settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
@given(data=st.data())
def test_kernel_matches_eager(name, data):
    args = CASES[name].arguments(Draws(data, DTYPES[name]))
    args, kwargs = (args[:-1], args[-1]) if isinstance(args[-1], dict) else (args, {})
    assert_matches_eager(name, args, kwargs, CASES[name].closeness)


@pytest.mark.parametrize("interpolation", range(3))
def test_a_point_that_is_not_finite_is_not_taken_for_padding(interpolation):
    grid = torch.tensor([[[[torch.nan, 0], [5, torch.inf], [-torch.inf, torch.nan], [5, 0], [0.3, 0.1]]]])
    args = torch.ones(1, 2, 3, 3), grid, interpolation, 0, False
    assert_matches_eager("aten::grid_sampler_2d.out", args, {}, Closeness.ROUNDED)
