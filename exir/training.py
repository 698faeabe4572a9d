"""`rushlight.export_training`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from rushlight.errors import ExportError
from rushlight.exir.capture.tracing import Model
from rushlight.exir.emitter.assemble import checked_metadata
from rushlight.exir.emitter.program import Program
from rushlight.exir.exporter import export_methods
from rushlight.exir.ir.nodes import TensorKey, tensor_key
from rushlight.exir.ir.origin import user_path
from rushlight.runtime.trainer import TIES_KEY


def export_training(
    model: Model | Mapping[str, Model],
    inputs: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    max_sizes: Mapping[Any, Any] | None = None,
    backend: str = "native",
    verify: bool = True,
    ignore_state: Iterable[str] = (),
    strip: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> Program:
    """Turn a model that returns its loss into a program for `Trainer`. The arguments are those of `export`.

    `forward` is captured in training mode, with the gradients of each parameter that requires them and that the loss
    depends on. Any other method is captured in eval mode, and shares those parameters.
    """
    if backend not in ("native", "portable"):
        raise ExportError(f'the backend for training must be "native" or "portable", got {backend!r}')
    options = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes, "max_sizes": max_sizes}
    if ties := _ties(model.get("forward") if isinstance(model, Mapping) else model):
        metadata = {**checked_metadata(metadata), TIES_KEY: json.dumps(ties)}
    return export_methods(model, inputs, options, backend, verify, ignore_state, strip, metadata, trains=True)


def _ties(model: object) -> list[list[str]]:
    """The names of each weight that has several."""
    names: dict[TensorKey, list[str]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items() if isinstance(model, nn.Module) else ():
        if isinstance(tensor, torch.Tensor) and tensor.numel():
            names.setdefault(tensor_key(tensor), []).append(user_path(name))
    return [group for group in names.values() if len(group) > 1]
