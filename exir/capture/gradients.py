"""Captures a model's forward and backward passes as one graph.

Autograd runs on the model itself while it is traced, so `no_grad`, hooks and custom `autograd.Function`s mean what
they do in eager mode, and calling the same wrapper on real tensors is the oracle.
"""

import contextlib
import functools
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self
from unittest import mock

import torch
from torch import Tensor, fx, nn
from torch._decomp import decomposition_table
from torch.export import ExportedProgram
from torch.export._trace import _export
from torch.export.graph_signature import OutputKind, OutputSpec
from torch.fx.proxy import TracerBase
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.capture.eager import restoring_modes
from rushlight.exir.ir.nodes import TensorKey, aten, calls, tensor_key
from rushlight.exir.ir.origin import WRAPPED, user_path
from rushlight.exir.ir.types import type_of_value

# These are composite and have a kernel too, so torch takes no decomposition of them from a table.
NEVER_DECOMPOSED = (aten.silu_backward.default, aten.mish_backward.default)


class WithGradients(nn.Module):
    """Takes the model's arguments. Returns its outputs, and the gradients of the first by parameter name."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.add_module(WRAPPED, model)
        self._aliases = _trainable_names(self)
        self.forward = functools.wraps(model.forward)(lambda *args, **kwargs: self._differentiate(args, kwargs))

    def train(self, mode: bool = True) -> Self:
        """The model's modes are its own."""
        return self

    def _differentiate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Tensor]]:
        model = self.get_submodule(WRAPPED)
        # Fused attention has a backward operator that nothing decomposes.
        with _in_training_mode(model), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            outputs = model(*args, **kwargs)
            gradients = self._gradients(_loss_of(outputs))
        return pytree.tree_map_only(Tensor, Tensor.detach, outputs), gradients

    def _gradients(self, loss: Tensor) -> dict[str, Tensor]:
        # While it traces, torch gives each name of a tied weight a tensor of its own.
        parameters = dict(self.named_parameters(remove_duplicate=False))
        owners = {parameters[alias]: name for name, aliases in self._aliases.items() for alias in aliases}
        parts = defaultdict(list)
        for name, part in zip(owners.values(), torch.autograd.grad(loss, list(owners), allow_unused=True), strict=True):
            if part is not None:
                parts[name].append(part)
        return {name: functools.reduce(operator.add, items) for name, items in parts.items()}


def _trainable_names(model: nn.Module) -> dict[str, list[str]]:
    """Each parameter's first name, and all of its names."""
    groups: dict[TensorKey, list[str]] = defaultdict(list)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if not parameter.requires_grad:
            continue
        if parameter.dtype is not torch.float32:
            raise ExportError(f"only float32 can be trained, but {user_path(name)} is {parameter.dtype}: use .float()")
        groups[tensor_key(parameter)].append(name)
    if not groups:
        raise ExportError("there is nothing to train: no parameter of the model has requires_grad set")
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse and module.weight.requires_grad:
            raise ExportError(f"{user_path(name)} has sparse gradients, but a file's are dense: use sparse=False")
    return {names[0]: names for names in groups.values()}


@contextlib.contextmanager
def _in_training_mode(model: nn.Module) -> Iterator[None]:
    """In a model that is being trained, a part in eval mode is so on purpose."""
    root = getattr(model, WRAPPED, model)
    with restoring_modes(root):
        if not root.training:
            root.train()
        yield


def _loss_of(outputs: Any) -> Tensor:
    loss = next(iter(pytree.tree_leaves(outputs)), None)
    if not isinstance(loss, Tensor) or loss.numel() != 1 or loss.dtype not in (torch.float32, torch.float64):
        raise ExportError(
            "the model must return its loss, as one float32 or float64, alone or ahead of its other outputs; "
            f"got {type_of_value(loss) if isinstance(loss, Tensor) else type(loss).__name__}"
        )
    if not loss.requires_grad:
        raise ExportError("the loss depends on no trainable parameter: look for detach(), argmax or no_grad")
    return loss


def export_with_gradients(model: WithGradients, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    """The public tracer records operators before autograd sees them, and so misses what they save for it."""
    with _recording_autograd_nodes():
        exported: ExportedProgram = _export(model, args, kwargs, dynamic_shapes, strict=False, pre_dispatch=False)
    origins: dict[int, Any] = {}
    for node in calls(exported.graph):
        if "seq_nr" in node.meta:
            own = {key: node.meta[key] for key in ("nn_module_stack", "stack_trace") if key in node.meta}
            node.meta.update(origins.setdefault(node.meta["seq_nr"], own))
        if node.target in NEVER_DECOMPOSED:
            node.target = decomposition_table[node.target]
    exported.graph_module.recompile()
    return exported


@contextlib.contextmanager
def _recording_autograd_nodes() -> Iterator[None]:
    """A backward operator gets the number of the forward one that it is for, and through that its module and line."""
    original = TracerBase.create_node

    def create_node(*args: Any, **kwargs: Any) -> fx.Node:
        node = original(*args, **kwargs)
        running = torch._C._current_autograd_node()
        node.meta["seq_nr"] = torch.autograd._get_sequence_nr() - 1 if running is None else running._sequence_nr()
        return node

    with mock.patch.object(TracerBase, "create_node", create_node):
        yield


def label_gradients(exported: ExportedProgram) -> None:
    """Say in the signature of a traced `WithGradients` whose gradients its last outputs are."""
    structure = exported.call_spec.out_spec
    _, names = pytree.tree_unflatten([None] * structure.num_leaves, structure)
    specs = exported.graph_signature.output_specs
    for index, name in enumerate(names, len(specs) - len(names)):
        specs[index] = OutputSpec(OutputKind.GRADIENT_TO_PARAMETER, specs[index].arg, name)
