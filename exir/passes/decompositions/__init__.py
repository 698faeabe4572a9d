"""Operators that have no kernel, spelled with ones that do. PyTorch traces these in place of the operator."""

from rushlight.exir.passes.decompositions import arithmetic, counting, indexing, order, recurrent, sampling  # noqa: F401
from rushlight.exir.passes.decompositions.table import REWRITES

__all__ = ["REWRITES"]
