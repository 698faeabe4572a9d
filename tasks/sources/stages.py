"""The modules that sentence-transformers puts after a transformer. Each reads and writes a dict of features."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rushlight.errors import ExportError

Features = dict[str, Tensor]
SENTENCE = "sentence_embedding"


def _mean(tokens: Tensor, weights: Tensor, scale: Callable[[Tensor], Tensor] = lambda total: total) -> Tensor:
    return (tokens * weights).sum(1) / scale(weights.sum(1).clamp(min=1e-9))


def _positions(mask: Tensor) -> Tensor:
    """From 1, and 0 where the mask is."""
    return mask * torch.arange(1, mask.shape[1] + 1)[:, None]


def _at_peak(tokens: Tensor, weights: Tensor) -> Tensor:
    return tokens.gather(1, weights.argmax(1, keepdim=True).expand(-1, 1, tokens.shape[2]))[:, 0]


# Each takes tokens [rows, length, width] and a mask of floats [rows, length, 1]. Older files have a flag for each,
# and join the results in this order.
_POOLINGS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", _at_peak),
    "max": ("max_tokens", lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", _mean),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda tokens, mask: _mean(tokens, mask, torch.sqrt)),
    "weightedmean": ("weightedmean_tokens", lambda tokens, mask: _mean(tokens, _positions(mask))),
    "lasttoken": ("lasttoken", lambda tokens, mask: _at_peak(tokens, _positions(mask)) * mask.amax(1)),
}


class Pooling(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        flagged = [mode for mode, (flag, _) in _POOLINGS.items() if config.pop(f"pooling_mode_{flag}", False)]
        modes = config.pop("pooling_mode", None) or flagged or "mean"
        self.modes = [modes] if isinstance(modes, str) else list(modes)
        if unknown := [mode for mode in self.modes if mode not in _POOLINGS]:
            raise ExportError(f"the pooling mode {unknown[0]!r} is none of {', '.join(_POOLINGS)}")
        self.includes_prompt = bool(config.pop("include_prompt", True))
        for width in "embedding_dimension", "word_embedding_dimension":
            config.pop(width, None)

    def forward(self, features: Features) -> Features:
        mask = features["attention_mask" if self.includes_prompt else "pooling_mask"][..., None].float()
        return {SENTENCE: torch.cat([_POOLINGS[mode][1](features["token_embeddings"], mask) for mode in self.modes], 1)}


class Mapped(nn.Module):
    """Applies `function` to one feature."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.reads = config.pop("module_input_name", SENTENCE)
        self.writes = config.pop("module_output_name", None) or self.reads

    def function(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, features: Features) -> Features:
        return {self.writes: self.function(features[self.reads])}


class Dense(Mapped):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        sizes = config.pop("in_features"), config.pop("out_features")
        self.linear = nn.Linear(*sizes, bias=config.pop("bias", True))
        self.activation_function = activation_named(config.pop("activation_function", "torch.nn.Tanh"))
        self.residual: nn.Module | None = None
        if config.pop("use_residual", False):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def function(self, x: Tensor) -> Tensor:
        y: Tensor = self.activation_function(self.linear(x))
        return y if self.residual is None else y + self.residual(x)


class Normalize(Mapped):
    def function(self, x: Tensor) -> Tensor:
        return functional.normalize(x, dim=-1)


class LayerNorm(Mapped):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.norm = nn.LayerNorm(config.pop("dimension"))

    def function(self, x: Tensor) -> Tensor:
        return self.norm.forward(x)


class Dropout(Mapped):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        config.pop("dropout", None)

    def function(self, x: Tensor) -> Tensor:
        return x


class Activation(Mapped):
    """A cross-encoder's."""

    def __init__(self, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__({"module_input_name": "scores"})
        self.activation = activation

    def function(self, x: Tensor) -> Tensor:
        return self.activation(x)


_STAGES = {stage.__name__: stage for stage in (Pooling, Dense, Normalize, LayerNorm, Dropout)}


def own_name(path: str) -> str | None:
    """Of a class of sentence-transformers, which has moved them between its packages."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else None


def stage_of(path: str, config: Callable[[], Any], weights: Callable[[], Mapping[str, Tensor]]) -> nn.Module:
    """`path` names its class."""
    if (name := own_name(path)) not in _STAGES:
        raise ExportError(f"the module {path} can't be reproduced; {', '.join(_STAGES)} can follow a Transformer")
    options = dict(config() or {})
    stage: nn.Module = _STAGES[name](options)
    refuse_options(name, options)
    if stage.state_dict():
        stage.load_state_dict(weights())
    return stage


def refuse_options(module: str, unread: Mapping[str, Any]) -> None:
    if names := [name for name, value in unread.items() if value]:
        raise ExportError(f"the {module} module's {names[0]}={unread[names[0]]!r:.200} can't be reproduced")


def activation_named(path: str) -> nn.Module:
    """Only torch's own are looked up, since importing another would run code that a model's file has named."""
    try:
        found = pkgutil.resolve_name(path) if path.startswith("torch.nn.") else None
    except (ImportError, AttributeError, ValueError):
        found = None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise ExportError(f"the activation {path} can't be reproduced: it is no module of torch.nn")
    return found()
