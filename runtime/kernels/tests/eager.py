"""Calls one kernel and PyTorch with the same arguments, and compares what they give."""

import enum
import re

import numpy as np
import pytest
import torch

from rushlight import RunError
from rushlight.runtime import ops

# A kernel may take more dtypes than PyTorch does. Any other refusal of PyTorch's must be ours too.
_ABOUT_DTYPES = re.compile(r"not implemented for|dtype|type|bool|complex|floating", re.IGNORECASE)
_DTYPE_CODES = {torch.uint8: 0, torch.int8: 1, torch.int16: 2, torch.int32: 3, torch.int64: 4, torch.float16: 5}
_DTYPE_CODES |= {torch.float32: 6, torch.float64: 7, torch.complex64: 9, torch.complex128: 10, torch.bool: 11}
_DTYPE_CODES |= {torch.bfloat16: 15}


class Closeness(enum.Enum):
    EXACT = enum.auto()
    ROUNDED = enum.auto()  # Each element is good to a few roundings of itself, or of 1.
    SUMMED = enum.auto()  # Terms may cancel, so it is good to a few roundings of the largest result.


def schema_of(name):
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")._schema


def run_eager(name, args, kwargs):
    schema = schema_of(name)
    changed = [argument.alias_info is not None and argument.alias_info.is_write for argument in schema.arguments]
    args = [value.clone() if is_changed else value for value, is_changed in zip(args, changed, strict=False)]
    results = getattr(torch.ops.aten, schema.name.removeprefix("aten::"))(*args, **kwargs)
    if isinstance(results, tuple):
        return [*(value for value, is_changed in zip(args, changed, strict=False) if is_changed), *results]
    return [results]


def run_kernel(name, args, kwargs, dtype=None):
    """`dtype` is that of the output, for a kernel that has no other way to know it."""
    values = []
    for index, argument in enumerate(schema_of(name).arguments):
        if not argument.is_out:
            value = args[index] if index < len(args) else kwargs.get(argument.name, argument.default_value)
            value = [value] * argument.N if argument.N and isinstance(value, int) else value
            values.append(_DTYPE_CODES[value] if isinstance(value, torch.dtype) else value)
    results = ops.call(name, *values, *([] if dtype is None else [torch.empty(0, dtype=dtype)]))
    return list(results) if isinstance(results, tuple) else [results]


def assert_matches_eager(name, args, kwargs, closeness):
    try:
        expected = run_eager(name, args, kwargs)
    except (RuntimeError, IndexError, ValueError) as error:
        if not _ABOUT_DTYPES.search(str(error)):
            with pytest.raises(RunError):
                run_kernel(name, args, kwargs, kwargs.get("dtype"))
        return
    assert_close(run_kernel(name, args, kwargs, kwargs.get("dtype")), expected, closeness)


def assert_close(actual, expected, closeness):
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, closeness)
        return
    rtol = atol = 0
    if closeness is not Closeness.EXACT and (expected.is_floating_point() or expected.is_complex()):
        rtol = atol = torch.finfo(expected.dtype).eps * (4 if expected.itemsize == 2 else 64)
        finite = expected[expected.isfinite()].abs()
        if closeness is Closeness.SUMMED and finite.numel():
            atol *= max(finite.max().item(), 4)
    torch.testing.assert_close(to_torch(actual), expected, rtol=rtol, atol=atol, equal_nan=True)


def to_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(np.array(array).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array))
