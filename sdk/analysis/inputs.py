"""A method's inputs, read from NumPy's files or made up."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rushlight.errors import RunError
from rushlight.runtime.arrays import Array
from rushlight.schema import dtypes
from rushlight.schema import program as p
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.analysis.numpy_files import read_arrays
from rushlight.sdk.analysis.signature import actual, in_order_of, input_names, stored_value
from rushlight.sdk.arrays import numpy_dtype
from rushlight.sdk.instructions import value_of
from rushlight.sdk.modules import Record


class Inputs(NamedTuple):
    by_name: dict[str, Any]
    origin: str  # "given", "bundled" or "made up"

    def copies(self, model: Model) -> list[Any]:
        """The flat inputs of a run, which may change them in place."""
        values = in_order_of(input_names(model, model.plan), self.by_name)
        return [value.copy() if isinstance(value, np.ndarray) else value for value in values]

    def fields(self) -> Record:
        return {"inputs": [actual(*item) for item in self.by_name.items()], "inputs_are": self.origin}


def find_inputs(model: Model, paths: Sequence[Path], sizes: Mapping[int, int]) -> Inputs:
    """Those in `paths`; with none, a bundle's first case, or else made-up ones. `sizes` sets their dynamic axes."""
    if paths and sizes:
        raise RunError("sizes are for made-up inputs, and cannot be given together with files of inputs")
    if paths:
        return read_inputs(model, paths)
    slots = _slots(model)
    cases = (model.cases or {}).get(model.plan.name)
    if cases and len(cases[0].inputs) == len(slots) and not sizes:
        return Inputs(dict(zip(slots, cases[0].inputs, strict=True)), "bundled")
    random = np.random.default_rng(0)
    return Inputs({name: _made_up(slot, random) for name, slot in _resized(model, slots, sizes).items()}, "made up")


def is_dynamic(model: Model) -> bool:
    return any(isinstance(slot, p.Tensor) and slot.shape_dynamism for slot in _slots(model).values())


def read_inputs(model: Model, paths: Sequence[Path]) -> Inputs:
    """From a .npy file for each input, or one .npz. What is not a tensor may be left out, and is then as exported."""
    slots = _slots(model)
    loaded = [read_arrays(path) for path in paths]
    if len(loaded) == 1 and isinstance(archive := loaded[0], dict):
        given = _from_archive(archive, slots, named=bool(model.record(model.plan).input_names))
    else:
        arrays = [array for array in loaded if not isinstance(array, dict)]
        if len(arrays) < len(loaded):
            raise RunError("give the inputs as one .npz file or as several .npy files, not as both")
        given = _by_position(arrays, slots)
    by_name = {n: _fitted(n, given[n], slot) if n in given else stored_value(slot) for n, slot in slots.items()}
    return Inputs(by_name, "given")


_Slots = Mapping[str, p.KernelTypes | None]


def _slots(model: Model) -> _Slots:
    plan = model.plan
    return {name: value_of(plan, index) for name, index in zip(input_names(model, plan), plan.inputs, strict=True)}


def _tensor_names(slots: _Slots) -> list[str]:
    return [name for name, slot in slots.items() if isinstance(slot, p.Tensor)]


def _resized(model: Model, slots: _Slots, sizes: Mapping[int, int]) -> _Slots:
    """A file with no ranges does not say which axes of a dynamic tensor vary, so there each is taken to."""
    ranges = {(limits.input, limits.axis) for limits in model.record(model.plan).ranges}
    resized, unused = dict(slots), set(sizes)
    for position, (name, slot) in enumerate(slots.items()):
        if isinstance(slot, p.Tensor) and slot.shape_dynamism:
            varying = {axis for axis in range(len(slot.sizes)) if (position, axis) in ranges or not ranges}
            shape = [sizes.get(axis, bound) if axis in varying else bound for axis, bound in enumerate(slot.sizes)]
            if any(size > bound for size, bound in zip(shape, slot.sizes, strict=True)):
                raise RunError(f"input {name} has sizes of at most {slot.sizes}, so it cannot be {shape}")
            resized[name], unused = dataclasses.replace(slot, sizes=shape), unused - varying
    if unused:
        raise RunError(f"axis {min(unused)} does not vary in any input of {model.plan.name}")
    return resized


def _made_up(slot: p.KernelTypes | None, random: np.random.Generator) -> Any:
    """Ones are the integers most likely to be valid, as indices, masks and divisors alike."""
    if not isinstance(slot, p.Tensor):
        return stored_value(slot)
    dtype = numpy_dtype(slot.scalar_type)
    try:
        if dtype.kind in "biu":
            return np.ones(slot.sizes, dtype)
        return random.standard_normal(slot.sizes, np.float32).astype(dtype, copy=False)
    except (MemoryError, ValueError):
        raise RunError(f"cannot make up an input of {dtype}{slot.sizes}: it is too large") from None


def _by_position(arrays: Sequence[Array], slots: _Slots) -> dict[str, Array]:
    names = list(slots) if len(arrays) == len(slots) else _tensor_names(slots)
    if len(arrays) != len(names):
        raise RunError(f"expected {len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)}), got {len(arrays)}")
    return dict(zip(names, arrays, strict=True))


def _from_archive(archive: dict[str, Array], slots: _Slots, *, named: bool) -> dict[str, Array]:
    tensors = _tensor_names(slots)
    if set(tensors) <= archive.keys() <= slots.keys():
        return archive
    numbered = {int(match[1]): key for key in archive if (match := re.fullmatch(r"arr_(\d{1,6})", key))}
    # An input may be called arr_1, and yet not be the second.
    has_names = named and not slots.keys().isdisjoint(archive)
    if sorted(numbered) == list(range(len(archive))) and not has_names:
        return _by_position([archive[numbered[position]] for position in range(len(archive))], slots)
    found = ", ".join(archive)
    if not named:
        raise RunError(
            f"the program does not name its inputs, so the arrays {found} cannot be matched with them. "
            "Save them in order, as numpy.savez(file, a, b) does, or give a .npy file for each"
        )
    raise RunError(f"expected the arrays {', '.join(tensors)} (or arr_0, arr_1... by position), found {found}")


def _fitted(name: str, array: Array, slot: p.KernelTypes | None) -> Any:
    """Undoes what NumPy's files do to a value. The runtime checks the rest."""
    if not isinstance(slot, p.Tensor):
        if array.size != 1:
            raise RunError(f"input {name} is a single value, not a tensor: got {array.dtype}{list(array.shape)}")
        return array.item()
    if dtypes.NAME[slot.scalar_type] == "bfloat16":  # which NumPy's files cannot name
        if array.dtype == np.dtype("V2"):
            return array.view(numpy_dtype(slot.scalar_type))
        if array.dtype == np.float32:
            return array.astype(numpy_dtype(slot.scalar_type))
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
