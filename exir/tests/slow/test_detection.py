"""torchvision's detectors as they are, with their own steps before and after the network."""

import copy

import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

import rushlight
from rushlight.exir.tests.matching import as_tensor, assert_matches
from rushlight.test_models.detectors import blank, detector

SMALL = {"num_classes": 21, "min_size": 128, "max_size": 192}
TWO_STAGES = SMALL | {"rpn_post_nms_top_n_test": 100, "box_detections_per_img": 10}
DETECTORS = {
    "ssdlite320_mobilenet_v3_large": {"score_thresh": 0.02},
    "fasterrcnn_mobilenet_v3_large_320_fpn": TWO_STAGES | {"rpn_score_thresh": 0.6},
    "fasterrcnn_resnet50_fpn": TWO_STAGES,
    "maskrcnn_resnet50_fpn": TWO_STAGES,
    "retinanet_resnet50_fpn": SMALL | {"score_thresh": 0.3},
    "fcos_resnet50_fpn": SMALL | {"score_thresh": 0.3},
}


def places_of(wanted, found):
    """Where each object is among those that were found."""
    rows = [torch.column_stack([item["boxes"], item["scores"], 100 * item["labels"]]) for item in (wanted, found)]
    assert rows[0].shape == rows[1].shape
    places = torch.cdist(*rows, p=1).argmin(1) if len(rows[0]) else torch.arange(0)
    assert sorted(places.tolist()) == list(range(len(places)))
    return places


def rounding_of_scores(model, images, index):
    """Eager's own error, against float64."""
    exact = copy.deepcopy(model).double()([image.double() for image in images])[index]["scores"]
    error = (model(images)[index]["scores"] - exact).abs().max()
    assert error < 2e-5
    return error


def finds_some_and_none(model, batches, **options):
    nothing = [blank(model, image) for image in batches[0]]
    module = rushlight.load(rushlight.export(model, (batches[0],), **options).buffer)
    for images in [*batches, nothing]:
        with torch.no_grad():
            expected, outputs = model(images), pytree.tree_map(as_tensor, module(images))
            assert (len(expected[0]["boxes"]) > 0) == (images is not nothing)
            for index, (found, wanted) in enumerate(zip(outputs, expected, strict=True)):
                places = places_of(wanted, found)
                assert_matches({key: value[places] for key, value in found.items()}, wanted)
                # Objects may change places only if eager itself can't tell their scores apart.
                if (gaps := (wanted["scores"][places] - wanted["scores"]).abs()).any():
                    assert gaps.max() <= rounding_of_scores(model, images, index)


@pytest.mark.parametrize("name", DETECTORS)
def test_one_image(name):
    finds_some_and_none(detector(name, **DETECTORS[name]), [[torch.rand(3, 96, 128)] for _ in range(2)])


def test_two_images_of_which_one_may_be_blank():
    model = detector("maskrcnn_resnet50_fpn", **TWO_STAGES)
    wide, upright = torch.rand(3, 96, 128), torch.rand(3, 100, 70)
    finds_some_and_none(model, [[wide, upright], [wide.flip(1), blank(model, upright)]])


@pytest.mark.parametrize("name", ["ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"])
def test_an_image_of_any_size(name):
    model = detector(name, **DETECTORS[name] | ({"num_classes": 4, "score_thresh": 0.3} if "ssd" in name else {}))
    batches = [[torch.rand(3, *sides)] for sides in [(96, 128), (150, 90), (64, 64), (70, 200)]]
    finds_some_and_none(
        model, batches, dynamic_shapes=([{1: Dim("height", min=64, max=200), 2: Dim("width", min=64, max=200)}],)
    )


def test_keypoints_are_refused():
    with pytest.raises(rushlight.ExportError, match="resizes each heat map"):
        rushlight.export(detector("keypointrcnn_resnet50_fpn", **TWO_STAGES), ([torch.rand(3, 96, 128)],))
