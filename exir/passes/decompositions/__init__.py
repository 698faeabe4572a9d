"""Operators that have no kernel, spelled with ones that do. PyTorch traces these in place of the operator."""

from rushlight.exir.passes.decompositions import (  # noqa: F401
    arithmetic,
    counting,
    fake_quantization,
    indexing,
    matrices,
    order,
    recurrent,
    sampling,
)
from rushlight.exir.passes.decompositions.table import REWRITES

__all__ = ["REWRITES"]
