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


def read_max_sizes(signature: Signature, max_sizes: Mapping[int, int]) -> dict[Axis, Any]:
    if not isinstance(max_sizes, Mapping) or not all(type(n) is int for pair in max_sizes.items() for n in pair):
        raise ExportError(f"max_sizes must map axes to their largest sizes, as in {{0: 64, 1: 512}}, got {max_sizes!r}")
    dims: dict[Axis, Any] = {}
    for axis, largest in max_sizes.items():
        ranks = {i: x.dim() for i, x in enumerate(signature.examples) if isinstance(x, torch.Tensor)}
        axes = [(index, axis % rank) for index, rank in ranks.items() if -rank <= axis < rank]
        if not axes:
            raise ExportError(f"max_sizes names axis {axis}, but no input has it: their ranks are {[*ranks.values()]}")
        if largest < 1:
            raise ExportError(f"max_sizes gives axis {axis} the bound {largest}; it must be at least 1")
        dims |= dict.fromkeys(axes, Dim.AUTO(min=1, max=largest))
    return dims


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
