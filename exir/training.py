"""`rushlight.export_training`, and the way back from a checkpoint to PyTorch."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from rushlight.errors import ExportError, LoadError
from rushlight.exir.capture.tracing import Model
from rushlight.exir.emitter.program import Program
from rushlight.exir.exporter import export_methods
from rushlight.exir.ir.types import dtype_name, type_of_value
from rushlight.schema import container, dtypes, flat_tensor

# The start of a checkpoint's keys that are not weights.
_OWN = "rushlight/"
_VERSION = 1


def export_training(
    model: Model | Mapping[str, Model],
    inputs: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    max_sizes: Mapping[Any, Any] | None = None,
    backend: str = "native",
    verify: bool = True,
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
    return export_methods(model, inputs, options, backend, verify, strip, metadata, trains=True)


def load_checkpoint(model: nn.Module | Mapping[str, torch.Tensor], path: str | os.PathLike[str]) -> None:
    """Copy what a `Trainer` learned into the model that was exported, or into its `state_dict`.

    Raises LoadError, and changes nothing, unless each weight of the checkpoint has its place there.
    """
    if isinstance(model, nn.Module):
        model = getattr(model, "_orig_mod", model)
        places = {**dict(model.named_buffers(remove_duplicate=False)), **model.state_dict()}
    elif isinstance(model, Mapping):
        places = dict(model)
    else:
        raise LoadError(f"expected an nn.Module or a state_dict, and then a path; got {type(model).__name__}")
    file = container.read_data(path)
    if bytes(file.named_data.get(f"{_OWN}checkpoint", b"")) != _VERSION.to_bytes(8, "little"):
        raise LoadError("the .ptd file is not a checkpoint, or is one of a newer release")
    weights = {
        entry.key: _read_weight(entry, file.named_data[entry.key], places.get(entry.key))
        for entry in file.flat_tensor.named_data
        if not entry.key.startswith(_OWN)
    }
    with torch.no_grad():
        for name, weight in weights.items():
            places[name].copy_(weight)


def _read_weight(entry: flat_tensor.NamedData, data: memoryview, place: torch.Tensor | None) -> torch.Tensor:
    if not isinstance(place, torch.Tensor):
        raise LoadError(f"the checkpoint has {entry.key}, but the model does not: pass the model that was exported")
    layout = entry.tensor_layout or flat_tensor.TensorLayout()
    dtype, order = dtypes.NAME.get(layout.scalar_type), list(layout.dim_order)
    if dtype != dtype_name(place.dtype) or tuple(layout.sizes) != place.shape:
        raise LoadError(f"{entry.key} is a {type_of_value(place)}, but a {dtype}{list(layout.sizes)} in the checkpoint")
    if sorted(order) != list(range(place.ndim)) or len(data) != place.nbytes:
        raise LoadError(f"the checkpoint is damaged: {entry.key} has {len(data)} bytes, in the dim order {order}")
    weight = torch.empty_permuted(place.shape, order, dtype=place.dtype)
    weight.permute(order).view(-1).view(torch.uint8).numpy()[:] = data
    return weight
