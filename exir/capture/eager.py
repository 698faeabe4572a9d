"""Calling the user's model without leaving a mark on it."""

import collections
import contextlib
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from rushlight.exir.ir.graph import Graph
from rushlight.exir.ir.nodes import TensorKey, tensor_key
from rushlight.exir.ir.origin import WRAPPED

_CONTAINERS = (dict, list, set, collections.deque, collections.OrderedDict, collections.defaultdict)
_OF_EVERY_MODULE = vars(nn.Module()).keys()


def own_attributes(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE}


def contents(value: Any) -> list[Any]:
    """What an attribute holds now. A model may change a container without assigning it."""
    return list(value.values() if isinstance(value, dict) else value) if isinstance(value, _CONTAINERS) else [value]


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
    with restoring_modes(model):
        # The module of an ExportedProgram has no modes, and refuses to change them.
        with contextlib.suppress(NotImplementedError):
            model.eval()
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


@contextlib.contextmanager
def with_private_state(
    model: nn.Module, state: Mapping[TensorKey, torch.Tensor]
) -> Iterator[Callable[[], dict[TensorKey, torch.Tensor]]]:
    """Put copies of `state` in the model, and afterwards all its attributes back. Yields a reader of those copies."""
    tables: list[dict[str, Any]] = [
        table for module in model.modules() for table in (vars(module), module._buffers, module._parameters)
    ]
    held = [value for module in model.modules() for value in own_attributes(module).values()]
    containers: list[Any] = [*tables, *(value for value in held if type(value) in _CONTAINERS)]
    originals = [copy.copy(container) for container in containers]
    places = [
        (tensor_key(value), table, name)
        for table in tables
        for name, value in table.items()
        if isinstance(value, torch.Tensor) and value.layout is torch.strided and tensor_key(value) in state
    ]
    copies = {key: _like(table[name], state[key].clone()) for key, table, name in places}
    try:
        for key, table, name in places:
            table[name] = copies[key]
        yield lambda: {key: table[name].detach() for key, table, name in places}
    finally:
        for container, original in zip(containers, originals, strict=True):
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(original)


def _like(original: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return nn.Parameter(value, original.requires_grad) if isinstance(original, nn.Parameter) else value


@contextlib.contextmanager
def _without_fast_path() -> Iterator[None]:
    """Unlike the code that is traced, nn.TransformerEncoder's fast path writes zeros at padded positions."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def copies_of(inputs: Iterable[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, torch.Tensor) else value for value in inputs]


def run_eagerly(graph: Graph, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """The model's flat outputs, and its inputs as it left them. Call this within `with_private_state`."""
    inputs = copies_of(inputs)
    args, kwargs = pytree.tree_unflatten(inputs, graph._signature.structure)
    with in_eval_mode(graph._model), without_cache(graph._model, kwargs), torch.no_grad(), _without_fast_path():
        # An output may be a buffer, which the next run changes.
        return copies_of(pytree.tree_leaves(graph._model(*args, **kwargs))), inputs
