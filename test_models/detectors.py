"""torchvision's detectors with seeded weights, which find objects in noise and nothing in a blank image."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import get_model

# How large the results of these layers are, where others are 1: logits differ clearly, and boxes stay near anchors.
_SIZES = {"bbox_pred": 0.3, "bbox_reg": 0.3, "cls_score": 2.0}


def detector(name: str, **options: Any) -> nn.Module:
    torch.manual_seed(0)
    model: Any = get_model(name, weights_backbone=None, **options).eval()
    layers = {
        path: layer for path, layer in model.named_modules() if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear)
    }
    hooks = [_scale_at_first_use(layer, _SIZES.get(path.rpartition(".")[2], 1.0)) for path, layer in layers.items()]
    with torch.no_grad():
        model([torch.rand(3, 120, 160)])
        for hook in hooks:
            hook.remove()
        for path, layer in layers.items():
            if path.endswith("cls_logits") and not path.startswith("rpn"):
                nn.init.constant_(layer.get_parameter("bias"), -3)
    return model  # type: ignore[no-any-return]


def _scale_at_first_use(layer: Any, size: float) -> Any:
    """As initialized, activations fade until all scores are tied."""

    def scale(_: nn.Module, inputs: Any, result: Tensor) -> Tensor:
        hook.remove()
        factor = size / result.square().mean().sqrt()
        layer.weight.mul_(factor)
        return result * factor

    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    hook = layer.register_forward_hook(scale)
    return hook


def blank(model: Any, like: Tensor) -> Tensor:
    """The image that the model normalizes to zeros."""
    return torch.tensor(model.transform.image_mean).view(3, 1, 1).expand_as(like).clone()
