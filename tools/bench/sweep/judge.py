"""The one rule by which both exporters' results are held to eager PyTorch's."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import _pytree as pytree

from ..measure import Arrays

# As a share of an output's largest element.
TOLERANCE = 1e-3
# An element this large stands for infinity, as in a mask, and would hide the errors of all the others.
_MASK = 1e6


def arrays_of(outputs: Any) -> Arrays:
    """The tensors among nested outputs, in order."""
    leaves = [leaf.numpy(force=True) if isinstance(leaf, Tensor) else leaf for leaf in pytree.tree_leaves(outputs)]
    return [leaf.copy() for leaf in leaves if isinstance(leaf, np.ndarray)]


def difference(actual: Arrays, expected: Arrays) -> str | None:
    """How the outputs differ from those expected, unless they agree."""
    if len(actual) != len(expected):
        return f"{len(actual)} outputs for {len(expected)}"
    for index, (value, wanted) in enumerate(zip(actual, expected, strict=True)):
        if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
            return f"output {index} is {value.dtype}{list(value.shape)} for {wanted.dtype}{list(wanted.shape)}"
        if wanted.dtype.kind in "fc":
            scale = np.abs(wanted).max(where=np.abs(wanted) < _MASK, initial=0)
            agrees = np.isclose(value, wanted, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True)
        else:
            agrees = value == wanted
        if not agrees.all():
            return f"output {index} differs in {np.count_nonzero(~agrees)} of {agrees.size} elements"
    return None
