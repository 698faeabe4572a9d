"""The way back from a checkpoint to PyTorch."""

import os
import struct
import zlib
from collections.abc import Mapping

import torch
from torch import nn

from rushlight.errors import LoadError
from rushlight.exir.emitter.training import digest
from rushlight.exir.ir.types import dtype_name, type_of_value
from rushlight.runtime import files
from rushlight.runtime.trainer import with_tied_names
from rushlight.schema import container, dtypes, flat_tensor

# The start of a checkpoint's keys that are not weights.
_OWN = "rushlight/"
_VERSION = 2


def load_checkpoint(model: nn.Module | Mapping[str, torch.Tensor], path: str | os.PathLike[str]) -> None:
    """Copy what a `Trainer` learned into the model that was exported, or into its `state_dict`.

    Raises LoadError, and changes nothing, unless each weight of the checkpoint has its place there, and the
    frozen weights are those that it was trained beside.
    """
    if isinstance(model, nn.Module):
        model = getattr(model, "_orig_mod", model)
        attributes = {
            f"{path}.{name}".removeprefix("."): value
            for path, module in model.named_modules(remove_duplicate=False)
            for name, value in vars(module).items()
            if isinstance(value, torch.Tensor)
        }
        places = {**attributes, **dict(model.named_buffers(remove_duplicate=False)), **model.state_dict()}
    elif isinstance(model, Mapping):
        places = dict(model)
    else:
        raise LoadError(f"expected an nn.Module or a state_dict, and then a path; got {type(model).__name__}")
    file = files.read_data(container.copy_of(path))
    if flat_tensor.CHECKPOINT_KEY not in file.named_data:
        raise LoadError("the .ptd file is not a checkpoint")
    if not 1 <= (version := int.from_bytes(file.named_data[flat_tensor.CHECKPOINT_KEY][:8], "little")) <= _VERSION:
        raise LoadError(f"the checkpoint has version {version}, but this release reads up to version {_VERSION}")
    weights = {
        entry.key: _read_weight(entry, file.named_data[entry.key], places.get(entry.key))
        for entry in file.flat_tensor.named_data
        if not entry.key.startswith(_OWN)
    }
    _check_frozen(places, file.named_data.get(f"{_OWN}frozen", memoryview(b"")))
    weights = with_tied_names(weights, bytes(file.named_data.get(f"{_OWN}ties", b"[]")))
    with torch.no_grad():
        for name, weight in weights.items():
            if getattr(places.get(name), "shape", None) == weight.shape:
                places[name].copy_(weight)


def _check_frozen(places: Mapping[str, torch.Tensor], digests: memoryview) -> None:
    saved = set(struct.iter_unpack("<II", digests[: len(digests) // 8 * 8]))
    names = {of_name for of_name, _ in saved}
    for name, weight in places.items():
        if zlib.crc32(name.encode()) in names and digest(name, weight) not in saved:
            raise LoadError(
                f"the checkpoint belongs to other weights: the frozen {name} differs from the one that it was trained "
                "beside. Load the model's own weights first, or pass a state_dict without that entry"
            )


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
