"""For each ATen kernel, a function that draws its arguments."""

from rushlight.runtime.kernels.tests.cases import (  # noqa: F401
    elementwise,
    images,
    indexing,
    matrices,
    products,
    reductions,
    shapes,
)
from rushlight.runtime.kernels.tests.cases.draws import CASES, Draws

__all__ = ["CASES", "Draws"]
