"""The size report, in the form that ExecuTorch's tools use."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

from rushlight.runtime.files import read_program
from rushlight.schema import dtypes
from rushlight.schema.container import ProgramFile, Source
from rushlight.sdk.size.parts import Kind, Part, find_parts

Deserializers = Mapping[str, Callable[[bytes], Mapping[str, Any]]]


@runtime_checkable
class Exported(Protocol):
    @property
    def buffer(self) -> bytes: ...


def generate_model_size_information(
    model: Exported | Source, delegate_deserializers: Deserializers | None = None, flatbuffer: Source | None = None
) -> dict[str, Any]:
    """Account for every byte of a .pte file, in a dict that JSON can hold. docs/sdk.md lists its keys.

    `model` is what `rushlight.export` returned, or the path or bytes of a file. `flatbuffer`, if given, is the file
    that was written from `model`, and is measured in its place. `delegate_deserializers` maps a backend's id to a
    function of its payload, whose result is added to that delegate's entry.
    """
    if flatbuffer is None:
        flatbuffer = model.buffer if isinstance(model, Exported) else model
    file = read_program(flatbuffer)
    return describe(file, find_parts(file), delegate_deserializers or {})


def describe(file: ProgramFile, parts: list[Part], deserializers: Deserializers) -> dict[str, Any]:
    def of(*kinds: Kind) -> list[Part]:
        return [part for part in parts if part.kind in kinds]

    tensors, delegates, named = of("constant", "mutable"), of("delegate"), of("named data")
    totals = {
        "total_tensor_data_size": sum(part.counted for part in tensors),
        "total_delegate_blob_data_size": sum(part.counted for part in delegates),
        "total_named_data_size": sum(part.counted for part in named),
    }
    size = len(file.buffer)
    return {
        "tensor_data": _largest_first([_tensor_entry(part) for part in tensors]),
        "delegate_blob_data": _largest_first([_delegate_entry(part, deserializers) for part in delegates]),
        "named_data": _largest_first([_named_entry(part) for part in named]),
        "external_tensor_data": _largest_first([_tensor_entry(part) for part in of("external")]),
        "overview": {**totals, "serialization_metadata_size": size - sum(totals.values()), "model_size": size},
    }


def _largest_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: -entry["num_bytes"])


def _tensor_entry(part: Part) -> dict[str, Any]:
    assert part.tensor
    return {
        "name": part.name,
        "numel": math.prod(part.tensor.sizes),
        "dtype": dtypes.NAME[part.tensor.scalar_type],
        "element_size": dtypes.ELEMENT_SIZE[part.tensor.scalar_type],
        "shape": part.tensor.sizes,
        "num_bytes": dtypes.num_bytes(part.tensor),
        "nn_module_stack": part.module,
        "mutable": part.tensor.allocation_info is not None,
        "aliases": part.aliases,
    }


def _delegate_entry(part: Part, deserializers: Deserializers) -> dict[str, Any]:
    deserialize = deserializers.get(part.backend_id or "")
    weights = {weight.named_key or weight.offset: weight.size for weight in part.weights}
    return {
        "name": part.name,
        "backend_id": part.backend_id,
        "num_bytes": len(part.data),
        "weight_bytes": sum(weights.values()),
        "aliases": part.aliases,
        **(deserialize(bytes(part.data)) if deserialize else {}),
    }


def _named_entry(part: Part) -> dict[str, Any]:
    delegates = list(dict.fromkeys(part.users))
    return {"name": part.name, "num_bytes": len(part.data), "delegates": delegates, "aliases": part.aliases}
