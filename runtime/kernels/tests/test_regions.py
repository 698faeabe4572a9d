"""The poolings of regions, against torchvision's."""

import pytest
import torch
import torchvision  # noqa: F401 (it defines the operators)

from rushlight import RunError
from rushlight.runtime import ops
from rushlight.runtime.kernels.tests.eager import Closeness, assert_close

CALLS = [
    *[("roi_align", [ratio, aligned]) for ratio in (-1, 0, 1, 3) for aligned in (False, True)],
    *[("ps_roi_align", [ratio]) for ratio in (-1, 2)],
    ("roi_pool", []),
    ("ps_roi_pool", []),
]


def arguments(dtype=torch.float32, channels=36):
    """Some boxes leave the image, are empty or upside down, or end between two pixels."""
    torch.manual_seed(0)
    corners = torch.cat([torch.rand(40, 4) * 34 - 6, torch.randint(-4, 28, (40, 4)), torch.full((1, 4), 5)])
    corners[::2] = corners[::2].view(-1, 2, 2).sort(1).values.flatten(1)
    regions = torch.cat([torch.randint(2, (len(corners), 1)), corners], 1)
    return torch.randn(2, channels, 9, 11).to(dtype), regions.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("name", "options"), CALLS, ids=str)
def test_pooling(name, options, dtype):
    x, regions = arguments(dtype)
    if name.endswith("align") and options[0] <= 0:
        # torchvision would make a list of a negative length.
        regions = regions[(regions[:, 3:] >= regions[:, 1:3]).all(1)]
    expected = getattr(torch.ops.torchvision, name)(x, regions, 0.5, 2, 3, *options)
    for threads, images in enumerate([x, x.contiguous(memory_format=torch.channels_last), x.mT.contiguous().mT], 1):
        actual = ops.call(
            f"torchvision::{name}.out", images, regions.T.contiguous().T, 0.5, 2, 3, *options, threads=threads
        )
        assert_close(actual, list(expected) if isinstance(expected, tuple) else expected, Closeness.ROUNDED)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bits_are_widened(dtype):
    x, regions = arguments(dtype)
    expected = torch.ops.torchvision.roi_align(x.float(), regions.float(), 0.5, 2, 3, 2, True).to(dtype)
    assert_close(ops.call("torchvision::roi_align.out", x, regions, 0.5, 2, 3, 2, True), expected, Closeness.ROUNDED)


@pytest.mark.parametrize("corner", [torch.nan, torch.inf, -torch.inf])
def test_a_region_that_is_not_finite_has_no_sample_inside(corner):
    regions = torch.tensor([[0, corner, 1, 4, corner]])
    assert not ops.call("torchvision::roi_align.out", torch.ones(1, 2, 5, 5), regions, 1, 2, 2, 2, True).any()


@pytest.mark.parametrize(("name", "options"), CALLS[-4:], ids=str)
def test_faulty_calls(name, options):
    x, regions = arguments()
    for images, boxes, rows in (
        (x[:1], regions, 2),
        (x, -1 - regions, 2),
        (x, regions[:, :4], 2),
        (x[0], regions, 2),
        (x, regions, 0),
    ):
        with pytest.raises(RunError):
            ops.call(f"torchvision::{name}.out", images, boxes, 0.5, rows, 3, *options)
