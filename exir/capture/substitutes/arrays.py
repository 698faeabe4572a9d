"""NumPy on activations. While a model is traced, its arrays are tensors that do as NumPy does.

`torch._numpy` spells the functions. The dtypes of their results are NumPy's own.
"""

import contextlib
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch._numpy as torch_numpy
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from rushlight.exir.capture.refusals import USE_TORCH, UntraceableError
from rushlight.exir.capture.substitutes.slices import axis_at
from rushlight.exir.ir.types import dtype_name

_Imitation: Any = torch_numpy.ndarray  # type: ignore[attr-defined]
_NUMBERS = {torch.SymInt: int, torch.SymFloat: float, int: int, float: float, complex: complex}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add.reduce": np.sum,
    "multiply.reduce": np.prod,
    "maximum.reduce": np.max,
    "minimum.reduce": np.min,
    "add.accumulate": np.cumsum,
    "multiply.accumulate": np.cumprod,
}
# Between a tensor and one of NumPy's scalars these are torch's, to which that is a Python number.
_OPERATORS = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}
# For each mode of `np.pad`, from positions within and around an axis, and its size, to those that they are read from.
_SOURCES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda places, size: places.clamp(0, size - 1),
    "wrap": lambda places, size: places % size,
    "reflect": lambda places, size: size - 1 - (places % torch.sym_max(2 * size - 2, 1) - (size - 1)).abs(),
    "symmetric": lambda places, size: torch.minimum(places % (2 * size), (-1 - places) % (2 * size)),
}

# Where `torch._numpy` differs from NumPy, on negative numbers or NaN.
_UFUNCS: dict[object, Callable[..., Any]] = {
    np.cbrt: lambda x: x.abs().double().pow(1 / 3).copysign(x),
    np.modf: lambda x: (x.frac().where(~x.isinf(), 0).copysign(x), x.trunc()),
    np.sign: lambda x: x.sgn().where(~x.isnan(), x),
    np.heaviside: lambda x, at_zero: (x > 0).to(x.dtype).where(x != 0, at_zero).where(~x.isnan(), x),
}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
# It puts a value on an edge into another bin.
_MISSPELLED = (np.histogram, np.histogram2d, np.histogramdd)
_REVERSING = (np.flip, np.fliplr, np.flipud, np.rot90)

# Reversed arrays are views in NumPy and copies in torch, so they must not be written.
_reversed: list[Tensor] = []
# The source files that have taken a tensor to NumPy in this trace. They may write it into the arrays that they make.
_converting_files: set[str] = set()


def _refuse(what: str) -> UntraceableError:
    return UntraceableError(f"{what} can't be traced on values that come from a tensor: {USE_TORCH}")


def _ufunc(_: object, ufunc: Any, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
    if method != "__call__":
        if (reduction := _REDUCTIONS.get(f"{ufunc.__name__}.{method}")) is None:
            raise _refuse(f"numpy.{ufunc.__name__}.{method}")
        return reduction(*inputs, **{"axis": 0} | kwargs, out=out and out[0])
    has_tensor = any(isinstance(x, Tensor) for x in inputs)
    if has_tensor and ufunc in _OPERATORS and any(map(_is_scalar, inputs)):
        return _OPERATORS[ufunc](*(x.item() if _is_scalar(x) else x for x in inputs))
    # Those of scipy.special are ufuncs too.
    name = ufunc.__name__
    function = _UFUNCS.get(ufunc) or getattr(torch_numpy, name, None) or getattr(torch.special, name, None)
    if function is None or kwargs.keys() - {"dtype"}:
        raise _refuse(f"{ufunc.__name__}({', '.join(['...', *(f'{name}=' for name in kwargs)])})")
    operands = [x if type(x) in _NUMBERS else _tensor(x) for x in inputs]
    kinds = [_NUMBERS.get(type(x)) or _numpy_dtype(x.dtype) for x in operands]
    signature = (None,) * ufunc.nin + (kwargs.get("dtype") and np.dtype(kwargs["dtype"]),) * ufunc.nout
    dtypes = [*map(_torch_dtype, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature))]
    if ufunc in _COMPARISONS and int in kinds and not (dtypes[0].is_floating_point or dtypes[0].is_complex):
        dtypes[:2] = torch.int64, torch.int64  # The number need not fit the array's type.
    results = pytree.tree_leaves(function(*(_tensor(x, dtype) for x, dtype in zip(operands, dtypes, strict=False))))
    results = [getattr(x, "tensor", x).to(dtype) for x, dtype in zip(results, dtypes[ufunc.nin :], strict=True)]
    # A scalar can't change, so `+=` makes a new one.
    if out is not None and not _is_scalar(out[0]):
        if not all(isinstance(target, Array | Tensor) for target in out):
            raise _refuse("writing to a NumPy array that was made elsewhere")
        for target, result in zip(out, results, strict=True):
            _tensor(target).copy_(result)
    else:
        out = results if has_tensor else list(map(Array, results))
    return out[0] if ufunc.nout == 1 else tuple(out)


def _function(_: object, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    try:
        imitation = _FUNCTIONS.get(function) or operator.attrgetter(name.removeprefix("numpy."))(torch_numpy)
    except AttributeError:
        raise _refuse(name) from None
    if function in _MISSPELLED:
        raise _refuse(name)
    result = _imitate(name, function, imitation, args, kwargs)
    return Array(result.tensor, reverses=_tensor([*args, *kwargs.values()][0])) if function in _REVERSING else result


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    """That of `torch._numpy` has one mode, and makes tensors of the widths."""
    x = array.tensor
    if isinstance(constant_values, list | tuple):
        raise NotImplementedError(constant_values)
    for axis, (before, after) in enumerate(np.broadcast_to(np.array(pad_width, object), (x.ndim, 2))):
        if mode == "constant":
            x = torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - axis) + [before, after], constant_values)
        elif mode in _SOURCES:
            x = x.index_select(axis, _SOURCES[mode](torch.arange(-before, x.shape[axis] + after), x.shape[axis]))
        else:
            raise NotImplementedError(mode)
    return Array(x)


def _angle(array: Any, deg: bool = False) -> Any:
    x = array.tensor
    angles = x.angle() if x.is_complex() else torch.atan2(torch.zeros_like(x), x)
    return Array(angles.rad2deg() if deg else angles)


_FUNCTIONS: dict[object, Callable[..., Any]] = {
    np.pad: _pad,
    np.angle: _angle,
    np.fix: lambda array: Array(array.tensor.trunc()),
}


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    __array_ufunc__ = _ufunc
    __array_function__ = _function

    def __init__(self, tensor: Tensor, reverses: Tensor | None = None) -> None:
        self._tensor = tensor
        self._source = None if reverses is None else (reverses, _version(reverses))
        if reverses is not None:
            _reversed.append(tensor)

    @property
    def tensor(self) -> Tensor:
        if self._source and _version(self._source[0]) != self._source[1]:
            raise _refuse("reading a reversed array after writing to the one that it shows")
        return self._tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return _numpy_dtype(self.tensor.dtype)

    def astype(self, dtype: Any, *_: Any, copy: bool = True, **__: Any) -> "Array":
        return Array(self.tensor.to(_torch_dtype(dtype), copy=copy))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if name == "data" or (imitation := getattr(_Imitation, name, None)) is None:
            raise _refuse(f"ndarray.{name}")
        if isinstance(imitation, property):
            return _from_imitation(getattr(_Imitation(self.tensor), name))
        real = getattr(np.ndarray, name)
        return lambda *args, **kwargs: _imitate(f"ndarray.{name}", real, imitation, (self, *args), kwargs)

    def __getitem__(self, index: Any) -> "Array":
        tensor, items = self.tensor, _index(index)
        for place, item in enumerate(items):
            if isinstance(item, slice) and item.step is not None and item.step < 0:
                tensor = tensor.flip(axis_at(items, place))
                start, stop = (end if end is None else -1 - end for end in (item.start, item.stop))
                items[place] = slice(start, stop, -item.step)
        result = _Imitation(tensor)[tuple(items)].tensor
        if not result.ndim:
            return Array(result.clone())  # A scalar is no view.
        if not result._is_view():
            return Array(result)
        return Array(result, self._source[0] if self._source else None if tensor is self._tensor else self._tensor)

    def __setitem__(self, index: Any, value: Any) -> None:
        _Imitation(self.tensor)[tuple(_index(index))] = _tensor(value, self.tensor.dtype)

    def __iter__(self) -> Iterator["Array"]:
        return map(Array, self.tensor.unbind())

    def __len__(self) -> int:
        if not self.tensor.ndim:  # Whoever goes through an array that far wants its elements.
            raise UntraceableError("an array is read element by element, as by torch.Tensor: use torch.from_numpy")
        return len(self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor)

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    @property
    def __array_interface__(self) -> Any:
        raise _refuse("code that needs the memory of a NumPy array")


def from_tensor(tensor: Tensor, **_: Any) -> Array:
    """For `Tensor.numpy`."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if not str(frame.f_globals.get("__name__")).startswith(("torch.", "numpy.", "rushlight.exir.capture")):
            _converting_files.add(frame.f_code.co_filename)
            break
    return Array(tensor.detach())


def as_tensors(tree: Any) -> Any:
    """With a tensor in the place of each array, real or traced, as among a model's outputs."""
    return pytree.tree_map_only((np.ndarray, np.generic), _tensor, tree)


def to_tensor(data: Any, dtype: torch.dtype | None = None, *_: Any, copy: bool | None = False, **__: Any) -> Any:
    """For `torch.tensor` and the like, which would ask arrays, tensors and sizes within lists for their values."""
    data = list(data) if isinstance(data, torch.Size) else data
    leaves = pytree.tree_leaves(data)
    if isinstance(data, Tensor) or not {*map(type, leaves)} & {Array, FakeTensor, torch.SymInt, torch.SymFloat}:
        return NotImplemented
    if type(data) is Array or any(getattr(leaf, "ndim", 0) for leaf in leaves if type(leaf) is Array):
        return (tensor := _tensor(data)).to(dtype or tensor.dtype, copy=bool(copy))
    return torch._refs.tensor(unwrapped(data), dtype=dtype)


def unwrapped(tree: Any) -> Any:
    """With its tensor in the place of each traced array, in lists, tuples and slices."""
    if type(tree) is slice:
        return slice(*unwrapped((tree.start, tree.stop, tree.step)))
    return (
        type(tree)(map(unwrapped, tree))
        if type(tree) in (list, tuple)
        else _tensor(tree)
        if type(tree) is Array
        else tree
    )


@contextlib.contextmanager
def following_numpy(model: torch.nn.Module) -> Iterator[None]:
    """Patches the functions that ask their arguments nothing."""
    from_numpy = torch.from_numpy
    converters: Any = {name: _converter(name) for name in ("array", "asarray", "asanyarray", "ascontiguousarray")}
    makers: Any = {name: _maker(name) for name in ("zeros", "ones", "empty", "full", "arange", "linspace", "eye")}
    with (
        contextlib.ExitStack() as stack,
        mock.patch.multiple(np, **converters, **makers),
        mock.patch.multiple(FakeTensor, create=True, __array_ufunc__=_ufunc, __array_function__=_function),
        mock.patch.object(torch, "from_numpy", lambda x: x.tensor.detach() if type(x) is Array else from_numpy(x)),
        model.register_forward_hook(lambda _, __, outputs: _with_tensors(outputs)),
    ):
        # A module that is first imported meanwhile keeps the patched functions, which then do nothing of their own.
        stack.callback(_converting_files.clear)
        stack.callback(_reversed.clear)
        yield


def _with_tensors(outputs: Any) -> Any:
    """None leaves them as they are. Not every container survives being rebuilt."""
    if any(map(_version, _reversed)):
        raise _refuse("writing to a reversed array that was not copied first")
    has_arrays = any(isinstance(leaf, np.ndarray | np.generic) for leaf in pytree.tree_leaves(outputs))
    return as_tensors(outputs) if has_arrays else None


def _converter(name: str) -> Callable[..., Any]:
    original = getattr(np, name)

    def convert(*args: Any, **kwargs: Any) -> Any:
        if not args or not _is_traced(args[0]):
            return original(*args, **kwargs)
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        tensor = _tensor(args[0], dtype and _torch_dtype(dtype))
        tensor = tensor.clone() if kwargs.get("copy", name == "array") else tensor
        return from_tensor(tensor[(None,) * (kwargs.get("ndmin", 0) - tensor.ndim)])

    return convert


def _maker(name: str) -> Callable[..., Any]:
    original = getattr(np, name)

    def make(*args: Any, **kwargs: Any) -> Any:
        if sys._getframe(1).f_code.co_filename not in _converting_files:
            return original(*args, **kwargs)
        return _imitate(f"numpy.{name}", original, getattr(torch_numpy, name), args, kwargs)

    return make


def _imitate(name: str, real: Callable[..., Any], imitation: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    own_args, own_kwargs = pytree.tree_map(_to_imitation, (args, kwargs))
    try:
        result = _from_imitation(imitation(*own_args, **own_kwargs))
    except NotImplementedError as error:
        raise _refuse(f"{name} with these arguments") from error
    leaves, structure = pytree.tree_flatten(result)
    for index, (leaf, expected) in enumerate(zip(leaves, _real_results(real, args, kwargs), strict=False)):
        if type(leaf) is Array and hasattr(expected, "dtype") and leaf.dtype != expected.dtype:
            leaf = leaves[index] = leaf.astype(expected.dtype)
        if type(leaf) is Array and isinstance(expected, np.generic) and leaf.tensor.ndim:
            leaves[index] = Array(leaf.tensor.reshape(()))
    return pytree.tree_unflatten(leaves, structure)


def _real_results(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    """NumPy's own on zeros, unless it rejects those."""

    def stand_in(value: Any) -> Any:
        if type(value) is Array or isinstance(value, Tensor):
            tensor = _tensor(value)
            return np.broadcast_to(_numpy_dtype(tensor.dtype).type(0), list(map(stand_in, tensor.shape)))
        if isinstance(value, torch.SymInt | torch.SymFloat):
            return value.node.pytype(1 if value.node.hint is None else value.node.hint)
        return value

    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        args, kwargs = pytree.tree_map(stand_in, (args, kwargs))
        return pytree.tree_leaves(function(*args, **kwargs))
    return []


def _to_imitation(value: Any) -> Any:
    if isinstance(value, np.integer):  # It may be an axis or a size.
        return int(value)
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return _Imitation(_tensor(value))
    is_dtype = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))
    return np.dtype(value).name if is_dtype else value


def _from_imitation(result: Any) -> Any:
    return pytree.tree_map_only(_Imitation, lambda array: Array(array.tensor), result)


def _index(index: Any) -> list[Any]:
    def converted(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*(end.item() if _is_scalar(end) else end for end in (item.start, item.stop, item.step)))
        return item.item() if isinstance(item, np.integer) else as_tensors(item)

    return list(map(converted, index if isinstance(index, tuple) else [index]))


def _tensor(value: Any, dtype: torch.dtype | None = None) -> Tensor:
    if type(value) is Array:
        value = value.tensor
    elif isinstance(value, torch.SymInt | torch.SymFloat):
        value = torch.scalar_tensor(value, dtype=dtype or _torch_dtype(value.node.pytype))  # type: ignore[arg-type]
    elif isinstance(value, list | tuple) and _is_traced(value):
        value = _tensor(np.stack([Array(_tensor(item)) for item in value]))
    elif not isinstance(value, Tensor):
        value = torch.tensor(np.array(value, order="C"))
    return value if dtype in (None, value.dtype) else value.to(dtype)  # type: ignore[no-any-return]


def _is_traced(value: Any) -> bool:
    return any(map(_is_traced, value)) if type(value) in (list, tuple) else type(value) in (Array, FakeTensor)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, np.generic) or (type(value) is Array and not value.tensor.ndim)


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(dtype_name(dtype))


def _torch_dtype(dtype: Any) -> torch.dtype:
    if not isinstance(own := getattr(torch, np.dtype(dtype).name, None), torch.dtype):
        raise _refuse(f"an array of {np.dtype(dtype)}")
    return own
