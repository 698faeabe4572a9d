"""Calling the user's model as it is called at inference."""

import contextlib
import traceback
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.capture.function import Function
from rushlight.exir.capture.refusals import reason_of
from rushlight.exir.capture.snapshot import with_private_state
from rushlight.exir.capture.substitutes.arrays import as_tensors
from rushlight.exir.capture.torch_export import grad_mode_for, model_line
from rushlight.exir.ir.graph import Graph, Signature
from rushlight.exir.ir.origin import WRAPPED, user_path


@contextlib.contextmanager
def restoring_modes(model: nn.Module) -> Iterator[None]:
    # Frozen TorchScript has no mode.
    modes = {module: module.training for module in model.modules() if hasattr(module, "training")}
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
                if getattr(root, "training", False):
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


@contextlib.contextmanager
def _without_gradients(model: nn.Module) -> Iterator[None]:
    """A model may call `backward`."""
    gradients = {parameter: parameter.grad for parameter in model.parameters() if parameter.is_leaf}
    try:
        for parameter in gradients:
            parameter.grad = None
        with torch.no_grad():
            yield
    finally:
        for parameter, gradient in gradients.items():
            parameter.grad = gradient


def copies_of(inputs: Iterable[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, torch.Tensor) else value for value in inputs]


def run_eagerly(graph: Graph, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """The model's flat outputs, and its inputs as it left them. Call this within `with_private_state`."""
    return call_model(graph._model, graph._signature.structure, inputs)


def check_example_runs(model: nn.Module, signature: Signature, action: str) -> None:
    """For when `action` has failed. If the model fails too, its own error says best why."""
    try:
        with grad_mode_for(model, False), with_private_state(model, {}), torch.random.fork_rng(devices=[]):
            call_model(model, signature.structure, signature.examples)
    except Exception as error:
        raise ExportError(f"{action} failed, since {own_failure(model, error)}") from error


def own_failure(model: nn.Module, error: Exception) -> str:
    owners = [id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    parts = {
        id(part): f" in {user_path(name)} ({type(part).__name__})"
        for name, part in model.named_modules()
        if user_path(name)
    }
    place = next((parts[owner] for owner in reversed(owners) if owner in parts), "")
    return f"the model itself fails{place}{model_line(error)}: {reason_of(error)}"


def call_model(model: nn.Module, structure: pytree.TreeSpec, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    inputs = copies_of(inputs)
    args, kwargs = pytree.tree_unflatten(inputs, structure)
    with in_eval_mode(model), without_cache(model, kwargs), _without_gradients(model):
        # An output may be a buffer, which the next run changes.
        outputs = copies_of(as_tensors(pytree.tree_leaves(model(*args, **kwargs))))
    if any(isinstance(output, FakeTensor) for output in outputs):
        raise ExportError(
            "tracing left a fake tensor in a cache that export can't reach, such as a library's global or a context "
            "variable. Build the model anew, and run it once before the export or keep the cache in an attribute"
        )
    return outputs, inputs
