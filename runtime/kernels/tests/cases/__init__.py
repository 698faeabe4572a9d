"""For each ATen kernel, a function that draws its arguments."""

from rushlight.runtime.kernels.tests.cases import elementwise, images, indexing, products, reductions, shapes  # noqa: F401
from rushlight.runtime.kernels.tests.cases.draws import CASES, Draws

__all__ = ["CASES", "Draws"]
