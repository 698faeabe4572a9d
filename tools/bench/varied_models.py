"""The benchmark's second group: models of other kinds than those that the kernels were first tuned on."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from . import samples
from .models import SENTENCE_ENCODERS, Example, _one_output

if TYPE_CHECKING:
    import torch


def _on_images(model: "torch.nn.Module", side: int) -> Example:
    """Sets the batch norms as training would, so that activations neither fade nor magnify errors."""
    import torch

    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.constant_(module.weight, 0.5)
            torch.nn.init.constant_(module.bias, 0.5)
    [crops] = samples.in_batches(samples.crops("calibration"), 4)[0]
    images = torch.nn.functional.interpolate(torch.from_numpy(crops), side, mode="bilinear")
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([images], model)
    return model, (images[:1].clone(),)


def _swin_tiny() -> Example:
    import torch
    from transformers import SwinConfig, SwinForImageClassification

    config = SwinConfig()
    config.num_labels = 1000
    model = SwinForImageClassification(config)
    for name, parameter in model.named_parameters():
        if "bias" in name:  # They start as zeros, position biases too, which an engine could leave out.
            torch.nn.init.normal_(parameter, std=0.1)
    return _one_output(model, "logits", pixel_values=torch.randn(1, 3, 224, 224))


def _wav2vec2_base() -> Example:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/wav2vec2-base-960h")
    return _one_output(model, "last_hidden_state", input_values=torch.randn(1, 2 * 16000))


def _lraspp() -> Example:
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    model, [image] = _on_images(lraspp_mobilenet_v3_large(weights_backbone=None), 320)
    return _one_output(model, "out", input=image)


def _lstm() -> Example:
    import torch

    from .seeded_networks import Recurrent

    return Recurrent(), (torch.randn(1, 200, 64),)


def _unet() -> Example:
    from .seeded_networks import UNet

    return _on_images(UNet(), 256)


def _detector() -> Example:
    from .seeded_networks import Detector

    return _on_images(Detector(), 640)


def _ragged_minilm() -> Example:
    import torch
    from transformers import AutoModel

    name = SENTENCE_ENCODERS["minilm"]
    ids, mask = map(torch.from_numpy, samples.in_batches(samples.tokens("test", name), 32)[0])
    return _one_output(AutoModel.from_pretrained(name), "last_hidden_state", input_ids=ids, attention_mask=mask)


def _whole_detector(name: str) -> Example:
    import torch

    from rushlight.test_models.detectors import detector

    class OneImage(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = detector(name)

        def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
            return list(self.model([image])[0].values())

    return OneImage(), (torch.rand(3, 480, 640),)


# These have a race of their own.
DETECTORS: dict[str, Callable[[], Example]] = {
    "ssdlite": partial(_whole_detector, "ssdlite320_mobilenet_v3_large"),
    "faster-rcnn-mobile": partial(_whole_detector, "fasterrcnn_mobilenet_v3_large_320_fpn"),
    "faster-rcnn": partial(_whole_detector, "fasterrcnn_resnet50_fpn"),
    "mask-rcnn": partial(_whole_detector, "maskrcnn_resnet50_fpn"),
}
VARIED_MODELS: dict[str, Callable[[], Example]] = {
    "swin-tiny": _swin_tiny,
    "wav2vec2-base": _wav2vec2_base,
    "lraspp": _lraspp,
    "lstm": _lstm,
    "unet": _unet,
    "detector": _detector,
    "minilm-ragged": _ragged_minilm,
}
