"""Calling the user's model as it is called at inference."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.capture.function import Function
from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.origin import WRAPPED


@contextlib.contextmanager
def restoring_modes(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        yield
    finally:
        for module, training in modes.items():
            if module.training != training:
                module.train(training)


@contextlib.contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """In a model that is in eval mode already, a part in training mode is so on purpose."""
    with restoring_modes(model):
        for root in model.children() if isinstance(model, Function) else [model]:
            # The module of an ExportedProgram has no modes, and refuses to change them.
            with contextlib.suppress(NotImplementedError):
                if root.training:
                    root.eval()
        yield


@contextlib.contextmanager
def without_cache(model: nn.Module, kwargs: Collection[str]) -> Iterator[None]:
    """Keep a transformers model from starting a key-value cache that nobody asked for. It can't be an output."""
    configs: list[Any] = [getattr(module, "config", None) for module in getattr(model, WRAPPED, model).modules()]
    caching = [config for config in configs if getattr(config, "use_cache", None) is True]
    if {"cache", "past_key_values"} & set(kwargs) or configs[0] is None:
        caching = []
    for config in caching:
        config.use_cache = False
    try:
        yield
    finally:
        for config in caching:
            config.use_cache = True


def copies_of(inputs: Iterable[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, torch.Tensor) else value for value in inputs]


def run_eagerly(graph: Graph, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """The model's flat outputs, and its inputs as it left them. Call this within `with_private_state`."""
    return call_model(graph._model, graph._signature.structure, inputs)


def call_model(model: nn.Module, structure: pytree.TreeSpec, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    inputs = copies_of(inputs)
    args, kwargs = pytree.tree_unflatten(inputs, structure)
    with in_eval_mode(model), without_cache(model, kwargs), torch.no_grad():
        # An output may be a buffer, which the next run changes.
        outputs = copies_of(pytree.tree_leaves(model(*args, **kwargs)))
    if any(isinstance(output, FakeTensor) for output in outputs):
        raise ExportError(
            "tracing left a fake tensor in a cache that export can't reach, such as a library's global or a context "
            "variable. Build the model anew, and run it once before the export or keep the cache in an attribute"
        )
    return outputs, inputs
