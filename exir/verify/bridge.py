"""Between the runtime's values and PyTorch's."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload

from rushlight import runtime
from rushlight.errors import RunError
from rushlight.exir.backends.custom import CustomKernel
from rushlight.exir.ir.interpreter import call_operator
from rushlight.runtime import _native
from rushlight.runtime.arrays import view_of


def from_numpy(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def load_with_pytorch_kernels(program: bytes, kernels: Sequence[CustomKernel]) -> runtime.Module:
    """PyTorch's own implementation of each custom operator stands in for the kernel that the app will supply.

    Unlike `runtime.load`, this makes no copy of the bytes.
    """
    stand_ins: Any = [(kernel.name, kernel.signature, functools.partial(_compute, kernel.op)) for kernel in kernels]
    return runtime.Module(_native.load_with_stand_ins(program, stand_ins))


def _compute(op: OpOverload, *args: Any) -> list[Any]:
    try:
        results = call_operator(op, list(map(from_numpy, args)))
    except Exception as error:  # It is the user's code.
        raise RunError(f"{op.name()} failed: {type(error).__name__}: {error}") from error
    return list(map(view_of, results if isinstance(results, tuple) else [results]))
