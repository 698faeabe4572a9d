"""The base architectures of transformers, each from its default config."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from .configs import Shrinking, shrunken
from .isolation import Failure
from .subjects import Candidate, Inputs, Recipe

_MOST_PARAMETERS = 100_000_000
_LAYERS, _PATCHES = (1, 2, 3, 4, 6), (4, 16)
_TOKENS, _DECODER_TOKENS, _FRAMES, _SAMPLES = 12, 7, 64, 4000

Maker = Callable[[int], Tensor]


def architectures() -> list[str]:
    """Of the model types that share a class, the one with the shortest name."""
    kinds = sorted(MODEL_MAPPING_NAMES, key=len, reverse=True)
    return sorted({MODEL_MAPPING_NAMES[kind]: kind for kind in kinds}.values())


def candidates(kind: str) -> Iterator[Candidate]:
    """From the smallest up."""
    default = transformers.AutoConfig.for_model(kind)
    tried = []
    for narrows, is_deeper, patches in itertools.product([True, False], [False, True], _PATCHES):
        try:
            layers = _fewest_layers(kind, narrows)
            config = shrunken(default, Shrinking(max(layers, 4) if is_deeper else layers, narrows, patches))
        except Exception as error:
            yield functools.partial(_fail, error)
            continue
        if (fields := config.to_dict()) not in tried:
            tried.append(fields)
            yield functools.partial(_build, kind, config)


def _fail(error: Exception) -> Any:
    raise error


def _model(kind: str, config: Any, *, is_outline: bool = False) -> nn.Module:
    names = MODEL_MAPPING_NAMES[kind]
    architecture = getattr(transformers, names if isinstance(names, str) else names[0])
    with torch.device("meta") if is_outline else contextlib.nullcontext():
        model: nn.Module = architecture._from_config(config, dtype=torch.float32)
    return model


@functools.cache
def _fewest_layers(kind: str, narrows: bool) -> int:
    """That keep every class of module which the deepest model has, such as experts that follow dense layers."""

    def classes(layers: int) -> set[type] | None:
        try:
            config = shrunken(transformers.AutoConfig.for_model(kind), Shrinking(layers, narrows, _PATCHES[0]))
            return {
                type(module) for module in _model(kind, config, is_outline=True).modules() if list(module.parameters())
            }
        except Exception:
            return None

    deepest = classes(_LAYERS[-1]) or set()
    return next((n for n in _LAYERS[:-1] if (found := classes(n)) and found >= deepest), _LAYERS[-1])


def _build(kind: str, config: Any) -> tuple[nn.Module, list[Recipe]]:
    outline = _model(kind, config, is_outline=True)
    recipes = _recipes(outline, config)
    if (count := sum(weight.numel() for weight in outline.parameters())) > _MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")
    model = _model(kind, config)
    # Neither exporter has an output for a cache.
    for module in model.modules():
        if getattr(part := getattr(module, "config", None), "use_cache", False):
            part.use_cache = False  # type: ignore[union-attr]
    return model, recipes


def _recipes(model: Any, config: Any) -> list[Recipe]:
    """All the inputs that can be made, then without each kind in turn, and at last the main one alone."""
    parameters = inspect.signature(model.forward).parameters
    required = {name for name, p in parameters.items() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD}
    makers = {name: ways for name, ways in _makers(config).items() if name in parameters}
    if not makers or not required <= makers.keys():
        raise Failure(f"no recipe makes its inputs\n\n{', '.join(sorted(required - makers.keys()) or parameters)}")
    text = {name for name in makers if "input_ids" in name}
    media = [name for name in makers if name not in text and "mask" not in name]
    mask = {"attention_mask"} & makers.keys() if "input_ids" in text else set()
    choices = [*({*text, name} for name in media), text, *({name} for name in media)]
    choices = [names | required | (mask if "input_ids" in names else set()) for names in choices if names]
    choices += [names - mask | required for names in choices]
    choices += [names | {f"{name}_mask" for name in names} & makers.keys() for names in choices]
    recipes: list[Recipe] = []
    for names in dict.fromkeys(tuple(name for name in parameters if name in names) for names in choices):
        ways = itertools.product(*(makers[name] for name in names))
        recipes += [functools.partial(_draw, dict(zip(names, way, strict=True))) for way in ways]
    return recipes


def _draw(makers: dict[str, Maker], batch: int) -> Inputs:
    return {name: make(batch) for name, make in makers.items()}


def _makers(config: Any) -> dict[str, list[Maker]]:
    """For each name of an argument, the tensors that models take by it."""

    def find(*names: str, default: Any) -> Any:
        parts = [getattr(config, name, None) for name in ["vision_config", "audio_config", *config.sub_configs]]
        found = (getattr(part, name, None) for name in names for part in [config, *parts])
        return next((value for value in found if value), default)

    def floats(*shape: int) -> Maker:
        return lambda batch: torch.randn(batch, *shape)

    def ones(*shape: int) -> Maker:
        return lambda batch: torch.ones(batch, *shape)

    def tokens(length: int) -> Maker:
        return lambda batch: torch.randint(3, min(find("vocab_size", default=100), 100), (batch, length))

    def padding(batch: int) -> Tensor:
        """The first row is full."""
        return (torch.arange(_TOKENS) < _TOKENS - torch.arange(batch)[:, None] % 4).long()

    size = find("image_size", default=64)
    image = list(size) if isinstance(size, list | tuple) else [size, size]
    colours, frames = find("num_channels", default=3), find("num_frames", "frames_per_clip", default=2)
    bins = find("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_dim", default=80)
    context, series = find("context_length", default=_FRAMES), find("num_input_channels", default=1)
    video = floats(frames, colours, *image)
    spectra = [floats(_FRAMES, bins), floats(bins, _FRAMES), floats(bins, 2 * find("max_source_positions", default=1))]
    return {
        "input_ids": [tokens(_TOKENS)],
        "attention_mask": [padding],
        "decoder_input_ids": [tokens(_DECODER_TOKENS)],
        "pixel_values": [floats(colours, *image), video],
        "pixel_values_videos": [video],
        "input_values": [floats(_SAMPLES), floats(1, _SAMPLES), floats(find("max_length", default=_FRAMES), bins)],
        "input_features": spectra,
        "input_features_mask": [ones(_FRAMES)],
        "past_values": [floats(context, series), floats(context)],
    }
