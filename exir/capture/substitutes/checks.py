"""A model's checks of its tensors, as assertions that the file makes in each run."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rushlight.exir.capture.substitutes.libraries import instead_of


def require(condition: Tensor, message: str) -> None:
    """That every element is true."""
    torch.ops.aten._assert_async.msg(condition.all(), message)


def assertion(condition: Any, message: object) -> Any:
    """For `torch._assert`."""
    if not isinstance(condition, Tensor) or not statically_known_true(condition.numel() == 1):
        return NotImplemented
    return require(condition, str(message))


@instead_of("torch", "_check_tensor_all_with")
def _check_all(error_type: type[Exception], cond: Any, message: Callable[[], str] | None = None) -> Any:
    """Torch would drop the message."""
    if not isinstance(cond, Tensor) or cond.dtype is not torch.bool:
        return NotImplemented
    text = "expected every element of the condition to be true"
    # A message may need values, which there are none of yet.
    with contextlib.suppress(Exception):
        text = str(message()) if message else text
    return require(cond, text)
