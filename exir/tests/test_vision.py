"""torchvision's operators and transforms, through export."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torchvision import models, ops, transforms
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import batched_nms
from torchvision.transforms import v2

import rushlight
from rushlight.exir.tests.matching import Function, matches_eager


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_boxes(count, extent, dtype=torch.float32):
    corner = torch.rand(count, 2, dtype=dtype) * extent / 2
    return torch.cat([corner, corner + 1 + torch.rand(count, 2) * extent / 2], 1)


SUPPRESSIONS = {
    "plain": lambda boxes, scores: ops.nms(boxes, scores, 0.3),
    "after a threshold": lambda boxes, scores: boxes[ops.nms(boxes[scores > 0.5], scores[scores > 0.5], 0.3)],
}


@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_any_number_of_boxes_may_be_kept(name):
    boxes, scores = random_boxes(20, 10), torch.rand(20)
    runs = (boxes, scores), (boxes[:1].repeat(20, 1), scores), (boxes, scores / 4), (boxes[:1], scores[:1])
    matches_eager(SUPPRESSIONS[name], runs[0], *runs, max_sizes={0: 50})


def test_suppression_by_class_after_a_threshold():
    def detect(boxes, logits):
        scores, labels = logits.sigmoid().max(1)
        found = scores > 0.6
        keep = batched_nms(boxes[found], scores[found], labels[found], 0.3)
        return boxes[found][keep], labels[found][keep]

    runs = [(random_boxes(8, 10), torch.randn(8, 3) + shift) for shift in (0, -9, 3)]
    matches_eager(detect, runs[0], *runs)


def test_suppression_by_class_goes_both_of_eagers_ways():
    # Boxes that lie below zero meet those of the class before, if they are moved apart.
    runs = [(random_boxes(n, 40) - 25, torch.randperm(n) / n, torch.randint(4, (n,))) for n in (9, 1000, 1001, 3000)]
    matches_eager(lambda *inputs: batched_nms(*inputs, 0.1), runs[0], *runs, max_sizes={0: 3000})


def test_equal_scores_come_in_eagers_order():
    runs = [(random_boxes(n, 400), torch.randint(9, (n,)) / 9, torch.randint(40, (n,))) for n in (1500, 900, 1001)]
    runs[-1][1][::50] = torch.nan
    matches_eager(lambda *inputs: batched_nms(*inputs, 0.5), runs[0], *runs, max_sizes={0: 1500})


def poolings(x, first, second):
    boxes = [first, second]
    aligned = ops.roi_align(x, boxes, 3, 0.5, 2, True), ops.roi_align(x, boxes, (2, 3), 0.5)
    return *aligned, ops.roi_pool(x, boxes, 2, 0.5), ops.ps_roi_align(x, boxes, 2), ops.ps_roi_pool(x, boxes, 2, 0.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_regions_of_any_number(dtype):
    runs = [
        (torch.randn(2, 8, height, 9, dtype=dtype), random_boxes(a, 14, dtype), random_boxes(b, 20, dtype))
        for height, a, b in [(8, 3, 2), (5, 0, 4), (12, 0, 0)]
    ]
    axes = {2: Dim("height", min=1, max=12)}, {0: Dim("first", min=0, max=4)}, {0: Dim("second", min=0, max=4)}
    matches_eager(poolings, runs[0], *runs, dynamic_shapes=(axes,))


def test_a_region_must_name_an_image():
    model = Function(lambda x, regions: ops.roi_align(x, regions, 2))
    x, regions = torch.randn(2, 3, 6, 6), torch.cat([torch.ones(4, 1), random_boxes(4, 1e6)], 1)
    regions[:, 3:] = regions[:, 1:3] + 2
    regions[0, 1:] = torch.tensor([1, 1, 4, 5])
    module = rushlight.load(matches_eager(model, (x, regions)).buffer)
    with pytest.raises(rushlight.RunError, match="must name one of the 2 images"):
        module(x, regions + 1)


class Deforms(nn.Module):
    def __init__(self, kernel, offset_groups=1, masked=True, groups=1, bias=True, **windows):
        super().__init__()
        taps = offset_groups * kernel[0] * kernel[1]
        self.conv = ops.DeformConv2d(4, 6, kernel, groups=groups, bias=bias, **windows)
        self.offsets = nn.Conv2d(4, 2 * taps, kernel, **windows)
        self.mask = nn.Conv2d(4, taps, kernel, **windows) if masked else None

    def forward(self, x):
        return self.conv(x, self.offsets(x) * 4, self.mask and self.mask(x).sigmoid())


DEFORMATIONS = {
    "plain": {"kernel": (3, 3), "padding": 1},
    "groups": {
        "kernel": (2, 3),
        "groups": 2,
        "offset_groups": 4,
        "stride": (2, 1),
        "dilation": (1, 2),
        "padding": (0, 2),
    },
    "no mask": {"kernel": (1, 1), "masked": False, "bias": False, "offset_groups": 2},
}


@pytest.mark.parametrize("name", DEFORMATIONS)
def test_deformable_convolution(name):
    runs = [(torch.randn(batch, 4, *sides),) for batch, sides in [(2, (5, 6)), (1, (9, 4)), (3, (4, 7))]]
    axes = {0: Dim("batch", max=3), 2: Dim("height", min=4, max=9), 3: Dim("width", min=4, max=9)}
    matches_eager(Deforms(**DEFORMATIONS[name]), runs[0], *runs, dynamic_shapes=(axes,))


def test_masks_are_pasted_where_eager_pastes_them():
    runs = [(torch.rand(n, 1, 7, 7), random_boxes(n, 30).clamp(max=23) - 1) for n in (5, 0, 9)]
    for special in (torch.nan, torch.inf, -torch.inf):
        masks, boxes = torch.rand(9, 1, 7, 7), random_boxes(9, 30).clamp(max=23) - 1
        boxes[0] = torch.tensor([3, 4, 9, 10])  # With its padding, this mask keeps its size.
        runs.append((masks.masked_fill(masks < 0.06, special), boxes))
    count = {0: Dim("count", min=0, max=9)}
    matches_eager(
        lambda *inputs: paste_masks_in_image(*inputs, (23, 31)), runs[0], *runs, dynamic_shapes=((count, count),)
    )


def photo(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def test_bytes_are_resized_exactly():
    def resize(x):
        modes = [{"mode": mode, "antialias": smooth} for mode in ("bilinear", "bicubic") for smooth in (False, True)]
        others = F.interpolate(x, scale_factor=1.7, mode="bicubic"), F.interpolate(x, (5, 5), mode="nearest-exact")
        return *(F.interpolate(x, (7, 20), **options) for options in modes), *others

    runs = [(photo(2, 3, *sides),) for sides in [(9, 13), (7, 20), (70, 3)]]
    matches_eager(resize, runs[0], *runs, max_sizes={2: 70, 3: 70})


def test_a_photo_with_its_channels_last():
    steps = v2.Compose([v2.Resize(4), v2.CenterCrop(4), v2.ToDtype(torch.float32, scale=True)])
    matches_eager(lambda x: steps(x.permute(2, 0, 1)), (photo(9, 13, 3),))


def to_floats():
    return v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])


PIPELINES = {
    "two sizes": lambda: nn.Sequential(v2.Resize((8, 12)), *to_floats()),
    "crop or pad": lambda: v2.CenterCrop((9, 12)),
    "shorter side": lambda: nn.Sequential(v2.Resize(10), v2.CenterCrop(8), *to_floats()),
    "max_size": lambda: v2.Resize(10, v2.InterpolationMode.BICUBIC, max_size=16),
    "longer side": lambda: v2.Resize(None, max_size=50),
    "in floats": lambda: nn.Sequential(to_floats()[0], transforms.Resize(10), transforms.CenterCrop(9)),
    "preset": lambda: nn.Sequential(
        to_floats()[0], models.ResNet18_Weights.DEFAULT.transforms(crop_size=8, resize_size=10)
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_photo_of_any_size(name):
    runs = [(photo(3, *sides),) for sides in [(21, 30), (30, 21), (8, 12), (10, 10), (5, 64), (13, 4), (14, 15)]]
    axes = {1: Dim("height", min=4, max=64), 2: Dim("width", min=4, max=64)}
    matches_eager(Function(PIPELINES[name]()), runs[0], *runs, dynamic_shapes=((axes,),))
