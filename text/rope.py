"""RoPE whose frequencies depend on a sequence's length.

Transformers takes that length from the last position of a call. A call of ours may hold a part of a prompt, or many
sequences, so here each token has its own.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from rushlight.exir.backends.native.sequences import sequence_lengths
from rushlight.exir.ir.closeness import is_near


def longest_context(config: Any, stated: int | None) -> int | None:
    """Dynamic RoPE and YaRN are made to go past the limit that a config states."""
    if stated is None:
        return None
    limit, parameters = stated, getattr(config, "rope_parameters", None) or {}
    for own in [parameters, *(value for value in parameters.values() if isinstance(value, dict))]:
        if own.get("rope_type") == "dynamic":
            limit = max(limit, int(stated * (own.get("factor") or 1)))
        elif own.get("rope_type") == "yarn":
            original = own.get("original_max_position_embeddings") or stated
            limit = max(limit, int(original * (own.get("factor") or 1)))
    return limit


class _Frequencies:
    """Those of one embedding module, for one type of layer."""

    def __init__(self, module: Any, layer_type: str | None, rope_type: str) -> None:
        self.module, self.layer_type, self.rope_type = module, layer_type, rope_type
        self.name = f"{layer_type}_inv_freq" if layer_type else "inv_freq"
        self.usual = getattr(module, self.name.replace("inv_freq", "original_inv_freq")).clone()
        parameters = module.config.rope_parameters[layer_type] if layer_type else module.config.rope_parameters
        is_long = rope_type == "longrope"
        self.threshold: int = parameters["original_max_position_embeddings"] if is_long else module.original_max_seq_len
        self._long = self._made_for(self.threshold + 1) if is_long else None

    def at(self, lengths: Tensor) -> Tensor:
        """[tokens, frequencies]"""
        lengths = lengths.view(-1, 1)
        longer = self._made_for(lengths) if self._long is None else self._long
        return torch.where(lengths > self.threshold, longer, self.usual)

    def _made_for(self, length: Tensor | int) -> Tensor:
        make: Any = ROPE_INIT_FUNCTIONS[self.rope_type]
        frequencies: Tensor = make(self.module.config, seq_len=length, layer_type=self.layer_type)[0]
        return frequencies


class _View:
    """A module with some attributes changed."""

    def __init__(self, module: nn.Module, **changes: Any) -> None:
        vars(self).update(changes, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class VaryingRope:
    """All such embeddings of a model, and what the engine must know of them."""

    def __init__(self, model: Any, context: int) -> None:
        self._context = context
        self._varying = [
            _Frequencies(module, layer_type, rope_type)
            for module in model.modules()
            for layer_type, rope_type in _rope_types(module).items()
            if "dynamic" in rope_type or rope_type == "longrope"
        ]
        self._reached = [own for own in self._varying if own.threshold < context]
        self.threshold = min((own.threshold for own in self._reached), default=0)
        self.rule = "fixed" if not self._reached else "switches" if self._is_computed_again(model) else "stretches"
        for own in self._reached:
            self._check(own)

    def lengths(self, ids: Tensor, start: Tensor) -> Tensor | None:
        return sequence_lengths(ids, start, self._context) if self._reached else None

    @contextlib.contextmanager
    def following(self, lengths: Tensor | None) -> Iterator[None]:
        """`lengths` has one for each token of the calls meanwhile."""
        modules = {own.module: self._view_of(own.module, lengths) for own in self._varying}
        for module, view in modules.items():
            module.forward = functools.partial(type(module).forward, view)
        try:
            yield
        finally:
            for module in modules:
                del module.forward

    def _view_of(self, module: Any, lengths: Tensor | None) -> _View:
        frequencies = {
            own.name: own.at(lengths) if lengths is not None and own in self._reached else own.usual
            for own in self._varying
            if own.module is module
        }
        is_dict = isinstance(module.rope_type, dict)
        return _View(
            module, rope_type=dict.fromkeys(module.rope_type, "default") if is_dict else "default", **frequencies
        )

    def _is_computed_again(self, model: Any) -> bool:
        """Phi-3's `generate` drops the cache at the threshold. That of other models keeps the earlier keys."""
        names = inspect.unwrap(type(model).prepare_inputs_for_generation).__code__.co_names
        is_long = all(own.rope_type == "longrope" and own.threshold == self.threshold for own in self._reached)
        return is_long and "original_max_position_embeddings" in names

    def _check(self, own: _Frequencies) -> None:
        positions = torch.tensor([[own.threshold - 1, own.threshold, self._context - 1]])
        x, options = torch.zeros(1), {"layer_type": own.layer_type} if own.layer_type else {}
        try:
            # The module remembers the longest call.
            expected = [copy.deepcopy(own.module)(x, place, **options) for place in positions.split(1, 1)]
            with self.following(positions + 1):
                got = own.module(x, positions, **options)
            pairs = zip(got, zip(*expected, strict=True), strict=True)
            agrees = all(is_near(ours, torch.cat(theirs, 1), slack=64) for ours, theirs in pairs)
        except (RuntimeError, TypeError, ValueError):
            agrees = False
        if not agrees:
            raise NotImplementedError(
                f"its RoPE changes past {own.threshold} tokens in a way that can't be followed: "
                f"give a context of at most {own.threshold}"
            )


def _rope_types(module: nn.Module) -> dict[Any, str]:
    """By the type of layer, if it has several."""
    found = getattr(module, "rope_type", None)
    if not hasattr(module, "original_max_seq_len"):
        return {}
    return found if isinstance(found, dict) else {None: found} if isinstance(found, str) else {}
