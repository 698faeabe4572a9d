"""The families of torchvision and timm, each by its member with the fewest parameters."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import nn

from .subjects import Candidate, Inputs, Recipe

_IMAGE = 64
_CLASSES = 10
# A detector ignores those that it lacks. With its own thresholds, random weights would find nothing.
_DETECTING = {
    **dict.fromkeys(["score_thresh", "box_score_thresh"], 0.0),
    **dict.fromkeys(["num_classes", "rpn_post_nms_top_n_test", "detections_per_img", "box_detections_per_img"], 2),
}


def torchvision_families() -> list[str]:
    return sorted(_torchvision_members())


def _torchvision_members() -> dict[str, list[str]]:
    """Those under `quantization` are the same networks again."""
    from torchvision import models

    members: dict[str, list[str]] = {}
    for name in models.list_models(exclude="quantized_*"):
        family = models.get_model_builder(name).__module__.removeprefix("torchvision.models.")
        members.setdefault(family, []).append(name)
    return members


def torchvision_candidates(family: str) -> Iterator[Candidate]:
    from torchvision import models

    name = min(_torchvision_members()[family], key=lambda n: models.get_model_weights(n).DEFAULT.meta["num_params"])
    builder = models.get_model_builder(name)
    options: dict[str, Any] = {"weights_backbone": None} if "weights_backbone" in _parameters(builder) else {}
    builders = [functools.partial(builder, **options)]
    if family.startswith("detection."):
        sizes = [{"min_size": _IMAGE, "max_size": _IMAGE}, {}]
        builders = [functools.partial(builder, **options, **_DETECTING, **each) for each in sizes]
    frames = [16] if family.startswith("video.") else []
    return _candidates(builders, [[3, *frames, n, n] for n in (_IMAGE, 128, 224)])


def timm_families() -> list[str]:
    import timm

    return [module for module in timm.list_modules() if timm.list_models(module=module)]


def timm_candidates(family: str) -> Iterator[Candidate]:
    import timm

    name = _smallest(timm.list_models(module=family), timm.create_model)
    build = functools.partial(timm.create_model, name, num_classes=_CLASSES)
    usual = getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224))
    return _candidates([functools.partial(build, img_size=_IMAGE), build], [[3, _IMAGE, _IMAGE], list(usual)])


class _Larger(Exception):
    pass


def _smallest(names: list[str], build: Callable[[str], nn.Module]) -> str:
    """Building one stops as soon as it is larger than the smallest so far."""
    counts, count = dict.fromkeys(names, math.inf), 0

    def add(module: nn.Module, key: str, weight: nn.Parameter) -> None:
        nonlocal count
        count += weight.numel()
        if count >= min(counts.values()):
            raise _Larger

    with torch.device("meta"), nn.modules.module.register_module_parameter_registration_hook(add):
        for name in names:
            count = 0
            # On the meta device this is written in Python, and would take most of the time.
            with contextlib.suppress(_Larger), mock.patch.object(nn.Module, "apply", lambda module, _: module):
                build(name)
                counts[name] = count
    return min(names, key=counts.__getitem__)


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _candidates(builders: Sequence[Callable[[], nn.Module]], shapes: list[list[int]]) -> Iterator[Candidate]:
    for containers in [(nn.Sequential, nn.ModuleList), (nn.Sequential,), ()]:
        for build in builders:
            yield functools.partial(_build, build, containers, shapes)


def _build(
    build: Callable[[], nn.Module], containers: tuple[type, ...], shapes: list[list[int]]
) -> tuple[nn.Module, list[Recipe]]:
    model = build()
    _drop_repeated_blocks(model, containers)
    parameters = _parameters(model.forward)
    images = [name for name, p in parameters.items() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    # A count of iterations, as optical flow has.
    counts = {name: 2 for name, p in parameters.items() if name.startswith("num_") and type(p.default) is int}

    def draw(shape: list[int], batch: int) -> Inputs:
        return {name: torch.randn(batch, *shape) for name in images} | counts

    return model, [functools.partial(draw, shape) for shape in shapes]


def _drop_repeated_blocks(module: nn.Module, containers: tuple[type, ...]) -> None:
    """Of the blocks in a row that differ only in their weights' values, one stays."""
    if isinstance(module, containers) and isinstance(module, nn.Sequential | nn.ModuleList):
        outlines = [_outline(block) for block in module]
        for index, block in reversed(list(enumerate(module))):
            is_block = any(list(part.parameters()) for part in block.children())
            if is_block and outlines[index] in outlines[:index]:
                del module[index]
    for child in module.children():
        _drop_repeated_blocks(child, containers)


def _outline(block: nn.Module) -> list[object]:
    """Leaves out floats and parts without weights, since the rate of stochastic depth grows from block to block."""
    parts = [part for part in block.modules() if list(part.parameters())]
    settings = [item for part in parts for item in vars(part).items() if isinstance(item[1], int | str | tuple | list)]
    return [*map(type, parts), repr(settings), *(weight.shape for weight in block.parameters())]
