"""What a method takes and gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Output:
    """`dtype` is NumPy's for a tensor, and otherwise the Python type. `shape` has a tensor's largest sizes."""

    name: str
    dtype: np.dtype[Any] | type
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Input(Output):
    """`ranges` has the least and the largest size of each axis, or the range of an int that may vary."""

    ranges: tuple[tuple[int, int], ...]
    is_changed: bool  # In place, by the model.


@dataclass(frozen=True)
class Signature:
    """The flat inputs and outputs, in the order of `Module.run`."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
