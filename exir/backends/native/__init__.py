"""Rushlight's own fused operators."""

from collections.abc import Callable

from torch import fx
from torch._ops import OpOverload

PRESERVED: dict[OpOverload, Callable[..., bool]] = {}


def fuse(graph: fx.Graph) -> None:
    """Replace patterns of ATen operators with fused ones."""
