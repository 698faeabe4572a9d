"""Weights that are worked out each time they are read, so that a graph holds no second copy of the model."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from rushlight.exir.ir.heap import trim_heap

aten = torch.ops.aten

# Taken of the parts instead, so that reading a few rows computes only those, and a product saves no transposed copy.
_VIEWS = (
    *(aten.alias.default, aten.detach.default, aten.permute.default, aten.t.default, aten.transpose.int),
    *(aten.unsqueeze.default, aten.select.int, aten.slice.Tensor, aten.split.Tensor),
)


class Deferred(Tensor):
    """A tensor in float32, times factors that broadcast to it. Operators take it as they would the product.

    Autograd saves this and not the product, so a backward pass holds no copy either.
    """

    parts: tuple[Tensor, ...]

    @staticmethod
    def __new__(cls, source: Tensor, *factors: Tensor) -> "Deferred":
        parts = (*source.parts, *factors) if isinstance(source, Deferred) else (source, *factors)
        strides = torch.empty_like(parts[0], device="meta").stride()
        # A view must be an inference tensor just if its base is, so none is.
        with torch.inference_mode(False):
            self: Deferred = Tensor._make_wrapper_subclass(cls, source.shape, strides, dtype=torch.float32)
        self.parts = parts
        return self

    def __init__(self, *_: Tensor) -> None:
        super().__init__()

    def computed(self) -> Tensor:
        trim_heap()  # A backward pass computes one after another, with no other chance to.
        source, *factors = self.parts
        with torch.inference_mode(False):
            product = torch.empty_strided(self.shape, self.stride(), dtype=torch.float32)
        product.copy_(source)
        for factor in factors:
            product.mul_(factor)
        return product

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if operator in _VIEWS:
            weight, *options = args
            views = [operator(part.expand(weight.shape), *options) for part in weight.parts]
            return pytree.tree_map(Deferred, *views)
        args, kwargs = pytree.tree_map_only(Deferred, Deferred.computed, (args, kwargs or {}))
        return operator(*args, **kwargs)
