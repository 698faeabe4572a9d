"""Sees the operators of an eager run."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


class Watcher(TorchDispatchMode):
    """It lets `torch.cond` and the like through, as one operator each."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def written_by(operator: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[torch.Tensor]:
    if isinstance(operator, torch._ops.OpOverload) and operator._schema.is_mutable:
        for index, argument in enumerate(operator._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                yield from tensors_in(args[index] if index < len(args) else kwargs.get(argument.name))
