"""Example inputs as users give them, made fit for torch.export."""

import contextlib
import inspect
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError


def in_signature_order(model: torch.nn.Module, kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that `**kwargs` collects come last, in the order given."""
    if not isinstance(kwargs, Mapping | None):
        raise ExportError(f"kwargs must be a mapping of names to examples, got {type(kwargs).__name__}")
    return {name: kwargs[name] for name in [*_keywords_of(model, kwargs), *kwargs] if name in kwargs} if kwargs else {}


def _keywords_of(model: torch.nn.Module, given: Collection[str]) -> list[str]:
    """A wrapper that takes `*args, **kwargs`, such as `nn.DataParallel`, goes on with those of what it holds."""
    parameters = inspect.signature(model.forward).parameters.values()
    named = [item.name for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]
    if not {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD} <= {item.kind for item in parameters}:
        return named
    wrapped = []
    for child in model.children():
        with contextlib.suppress(ValueError):  # TorchScript shows no signature.
            wrapped.append(_keywords_of(child, given))
    return named + max(wrapped, key=lambda names: len(set(names) & set(given)), default=[])


def flatten_examples(inputs: object, kwargs: Mapping[str, Any] | None) -> tuple[list[Any], pytree.TreeSpec]:
    """Private, contiguous copies. One tensor given twice would otherwise be traced as one input."""
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    leaves, structure = pytree.tree_flatten(_with_plain_mappings((args, dict(kwargs or {}))))
    return [_private_copy(leaf) for leaf in leaves], structure


def _with_plain_mappings(tree: Any) -> Any:
    # A tokenizer's output is a mapping that pytree does not know, and so takes for a leaf.
    return pytree.tree_map(lambda leaf: _with_plain_mappings(dict(leaf)) if isinstance(leaf, Mapping) else leaf, tree)


def _private_copy(leaf: object) -> object:
    if isinstance(leaf, np.ndarray):
        leaf = _from_numpy(leaf)
    if isinstance(leaf, np.generic):
        return leaf.item()
    if isinstance(leaf, torch.Tensor):
        if leaf.device.type != "cpu" or leaf.layout is not torch.strided:
            raise ExportError(f"examples must be dense tensors on the CPU, got a {leaf.layout} one on {leaf.device}")
        return torch.empty(leaf.shape, dtype=leaf.dtype).copy_(leaf.detach())
    if leaf is not None and not isinstance(leaf, bool | int | float | str):
        raise ExportError(
            f"an example must be a tensor, a number, a string, None or a container of those, got {type(leaf).__name__}"
        )
    return leaf


def _from_numpy(array: Any) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    try:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except TypeError:
        raise ExportError(f"an example can't be an array of {array.dtype}, which PyTorch does not have") from None


def examples_from_shapes(inputs: Any, dtypes: torch.dtype | list[torch.dtype] | None) -> Any:
    """Make up an example for each list of ints, of the matching dtype or of float32."""
    items = [inputs] if _is_shape(inputs) or not isinstance(inputs, list | tuple) else list(inputs)
    dtypes = list(dtypes) if isinstance(dtypes, list | tuple) else [dtypes] * len(items)  # type: ignore[list-item]
    if not all(isinstance(dtype, torch.dtype | None) for dtype in dtypes):
        raise ExportError(f"expected dtypes such as torch.float32, got {dtypes}")
    if len(dtypes) != len(items):
        raise ExportError(f"expected one dtype for each of the {len(items)} inputs, got {len(dtypes)}")
    return tuple(_example(item, dtype) for item, dtype in zip(items, dtypes, strict=True))


def _is_shape(value: Any) -> bool:
    is_list = isinstance(value, list | torch.Size) and len(value) > 0
    return is_list and all(type(size) is int for size in value)


def _example(item: Any, dtype: torch.dtype | None) -> Any:
    if not _is_shape(item):
        return item.to(dtype) if dtype is not None and isinstance(item, torch.Tensor) else item
    if min(item) < 0:
        raise ExportError(f"a shape has no negative sizes, got {list(item)}; use max_sizes for a dynamic axis")
    # Integers come out as 0, which is a valid index into anything.
    return torch.rand(item, generator=torch.Generator().manual_seed(0)).to(dtype or torch.float32)


def resized(example: Any, axis: int, size: int) -> Any:
    """The example cut short or repeated along one axis, so that its values stay valid ones."""
    if axis < 0:
        return size
    if example.shape[axis] == 0:
        return example.new_zeros([*example.shape[:axis], size, *example.shape[axis + 1 :]])
    return example.index_select(axis, torch.arange(size) % example.shape[axis])


def size_along(example: Any, axis: int) -> Any:
    return example if axis < 0 else example.shape[axis]


def name_inputs(model: torch.nn.Module, examples: list[Any], structure: pytree.TreeSpec) -> tuple[list[str], list[str]]:
    """Names for the flat inputs, and for the parameters that can be given by position."""
    args, kwargs = pytree.tree_unflatten(examples, structure)
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ExportError(f"the examples do not fit the model's parameters {signature}: {error}") from None
    parameters: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            parameters += [f"{parameter.name}[{index}]" for index in range(len(args) - len(parameters))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            parameters.append(parameter.name)
    named = [*zip(parameters, args, strict=False), *kwargs.items()]
    paths = [(name, path) for name, value in named for path, _ in pytree.tree_flatten_with_path(value)[0]]
    return [name + pytree.keystr(path) for name, path in paths], parameters
