"""Reads `dynamic_shapes` and `max_sizes` into one Dim for each dynamic axis, and hands those to torch.export."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import AdditionalInputs, Dim, ShapesCollection
from torch.export.dynamic_shapes import _combine_args, _DimHint, _DimHintType, _tree_map_with_path
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.ir.graph import Axis, Request, Signature
from rushlight.schema.program import LARGEST_SIZE

# From axes to their largest sizes, and from the names of inputs to such mappings.
MaxSizes = Mapping[Any, Any]
# Its key for the sizes that depend on data, and that nothing else bounds.
FROM_DATA = "from_data"


@dataclass(frozen=True)
class _Input:
    """Stands for a flat input in a tree of arguments."""

    index: int


def _arguments(model: torch.nn.Module, structure: pytree.TreeSpec) -> dict[str, Any]:
    args, kwargs = pytree.tree_unflatten(map(_Input, range(structure.num_leaves)), structure)
    return dict(_combine_args(model, args, kwargs))


def resolve_collections(model: torch.nn.Module, inputs: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    """These two know the user's tensors by identity, so they are read before the examples are copied."""
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        return dynamic_shapes.dynamic_shapes(model, args, dict(kwargs or {}))  # type: ignore[no-untyped-call]
    return dynamic_shapes


def split_data_bound(max_sizes: MaxSizes | None) -> tuple[MaxSizes | None, int | None]:
    """What it says of the inputs, and of the sizes that depend on data."""
    if not isinstance(max_sizes, Mapping) or isinstance(bound := max_sizes.get(FROM_DATA, {}), Mapping):
        return max_sizes, None
    if type(bound) is not int or not 1 <= bound <= LARGEST_SIZE:
        raise ExportError(f"max_sizes gives {FROM_DATA} the bound {bound!r}; it must be from 1 to below 2**31")
    return {key: value for key, value in max_sizes.items() if key != FROM_DATA} or None, bound


def read_max_sizes(signature: Signature, max_sizes: MaxSizes) -> dict[Axis, Any]:
    return {axis: dim for group in groups_of(signature, max_sizes) for axis, dim in group.items()}


def groups_of(signature: Signature, max_sizes: MaxSizes) -> list[dict[Axis, Any]]:
    """The axes that each bound is for. One that names its input overrides one for all inputs."""
    groups: list[dict[Axis, Any]] = []
    taken: set[Axis] = set()
    for name, axis, largest in sorted(_bounds_in(max_sizes), key=lambda bound: -len(bound[0] or "")):
        ranks = _ranks(signature, name)
        axes = [(index, axis % rank) for index, rank in ranks.items() if -rank <= axis < rank]
        what = f"axis {axis}" if name is None else f"axis {axis} of {name}"
        if not axes:
            raise ExportError(f"max_sizes names {what}, but no input has it: their ranks are {[*ranks.values()]}")
        if largest is not None and largest < 1:
            raise ExportError(f"max_sizes gives {what} the bound {largest}; it must be at least 1")
        if largest is not None:
            groups.append({item: Dim.AUTO(min=1, max=largest) for item in axes if item not in taken})
        taken.update(axes)
    return list(filter(None, groups))


def _bounds_in(max_sizes: Any) -> list[tuple[str | None, int, int | None]]:
    """Each with the name of its input, if it has one, and its axis."""
    bounds: list[Any] = []
    for key, value in max_sizes.items() if isinstance(max_sizes, Mapping) else [(None, None)]:
        if isinstance(key, str) and isinstance(value, Mapping):
            bounds += [(key, *pair) for pair in value.items()]
        else:
            bounds.append((None, key, value))
    if not all(type(axis) is int and type(largest) in (int, type(None)) for _, axis, largest in bounds):
        raise ExportError(
            'max_sizes must map axes to their largest sizes, as in {0: 64} or {"input_ids": {1: 512}}, '
            f"got {max_sizes!r:.200}"
        )
    return bounds


def _ranks(signature: Signature, name: str | None) -> dict[int, int]:
    """Of the tensors that have this name or lie in a container of it, by their index."""
    tensors = {i: own for i, own in enumerate(signature.input_names) if isinstance(signature.examples[i], torch.Tensor)}
    named = [i for i, own in tensors.items() if name in (None, own) or own.startswith((f"{name}[", f"{name}."))]
    if name is not None and not named:
        raise ExportError(f"max_sizes names {name!r}, but the tensors among the inputs are {[*tensors.values()]}")
    return {index: signature.examples[index].dim() for index in named}


def read_dynamic_shapes(model: torch.nn.Module, signature: Signature, dynamic_shapes: Any) -> dict[Axis, Any]:
    dims: dict[Axis, Any] = {}

    def read(_: object, leaf: _Input, shape: Any) -> None:
        example, name = signature.examples[leaf.index], signature.input_names[leaf.index]
        if not isinstance(example, torch.Tensor):
            if shape is not None:
                dims[leaf.index, -1] = shape
            return
        if not isinstance(shape, Mapping | list | tuple | None):
            raise ExportError(f"the dynamic shape of {name} must be a dict from axes to Dims, got {shape!r}")
        for axis, dim in shape.items() if isinstance(shape, Mapping) else enumerate(shape or ()):
            if not isinstance(axis, int) or not -example.dim() <= axis < example.dim():
                raise ExportError(f"dynamic_shapes names axis {axis!r} of {name}, which has {example.dim()} axes")
            dims[leaf.index, axis % example.dim()] = dim

    arguments: Any = _arguments(model, signature.structure)
    if isinstance(dynamic_shapes, list | tuple):
        arguments, dynamic_shapes = tuple(arguments.values()), tuple(dynamic_shapes)
    _tree_map_with_path(read, arguments, dynamic_shapes, tree_name="inputs")
    return {axis: dim for axis, dim in dims.items() if _is_dynamic(dim)}


def _is_dynamic(dim: Any) -> bool:
    return dim.type is not _DimHintType.STATIC if isinstance(dim, _DimHint) else not isinstance(dim, int | None)


def requests_of(signature: Signature, dims: dict[Axis, Any]) -> dict[Axis, Request]:
    requests = {}
    for axis, dim in dims.items():
        if not isinstance(dim, Dim | _DimHint):
            raise ExportError(f"expected a torch.export.Dim for {signature.describe(axis)}, got {dim!r}")
        if dim.max is None or dim.max > LARGEST_SIZE:
            raise ExportError(
                f"{signature.describe(axis)} needs an upper bound below 2**31, since memory is planned at export: "
                'write Dim("name", max=...) or Dim.AUTO(max=...)'
            )
        root = getattr(dim, "root", dim)
        step = 1 if root is dim else dim.fn(1) - dim.fn(0)  # type: ignore[union-attr]
        requests[axis] = Request(int(dim.min or 0), int(dim.max), step, getattr(root, "__name__", None))
    return requests


def relaxed(dims: dict[Axis, Any]) -> dict[Axis, Any]:
    """Dims as hints, with which torch records the model's conditions instead of failing on them."""
    return {axis: Dim.AUTO(min=d.min, max=d.max) for axis, d in dims.items()}


def as_dynamic_shapes(model: torch.nn.Module, structure: pytree.TreeSpec, dims: dict[Axis, Any]) -> Any:
    def shape(_: object, leaf: _Input) -> Any:
        own = {axis: dim for (index, axis), dim in dims.items() if index == leaf.index}
        return own.get(-1, own or None)

    return _tree_map_with_path(shape, _arguments(model, structure)) if dims else None
