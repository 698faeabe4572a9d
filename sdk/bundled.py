"""Bundled programs (.bpte): a .pte file with inputs, and the outputs that they should give."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.errors import ExportError, LoadError
from rushlight.runtime import files
from rushlight.schema import bundled_program as tables
from rushlight.schema import codec, container, dtypes
from rushlight.schema import program as pte
from rushlight.sdk.arrays import strides_of, view_array
from rushlight.sdk.instructions import value_of

__all__ = ["Bundle", "Case", "bundle", "read_bundle"]


class Case(NamedTuple):
    """Arrays and Python numbers, flat and in the order of the method's inputs and outputs in the file."""

    inputs: Sequence[Any]
    expected_outputs: Sequence[Any]


class Bundle(NamedTuple):
    program: memoryview
    cases: dict[str, list[Case]]  # by method


def bundle(program: container.Source, cases: Mapping[str, Sequence[Case]]) -> bytes:
    """The bytes of a .bpte file. Each case is checked against its method's signature."""
    file = files.read_program(program)
    plans = {plan.name: plan for plan in file.program.execution_plan}
    suites = []
    for method, method_cases in cases.items():
        if method not in plans:
            raise ExportError(f"there are cases for {method!r}, and the program's methods are {list(plans)}")
        plan, suite = plans[method], tables.BundledMethodTestSuite(method)
        for number, (inputs, outputs) in enumerate(method_cases):
            where = f"{method}, case {number}"
            suite.test_cases.append(
                tables.BundledMethodTestCase(
                    _stored(inputs, [value_of(plan, i) for i in plan.inputs], f"{where}, input"),
                    _stored(outputs, [value_of(plan, i) for i in plan.outputs], f"{where}, output"),
                )
            )
        suites.append(suite)
    return codec.encode(tables.BundledProgram(tables.VERSION, suites, file.buffer), tables.IDENTIFIER)


def read_bundle(source: container.Source) -> Bundle:
    """The program and the cases of a .bpte file, from its path or its bytes."""
    content = files.checked(container.copy_of(source), files.Kind("bpte", "a bundled program"))
    root = codec.decode(tables.BundledProgram, content, tables.IDENTIFIER)
    if root.version != tables.VERSION:
        raise LoadError(f"expected a bundled program of version {tables.VERSION}, found version {root.version}")
    cases: dict[str, list[Case]] = {}
    for suite in root.method_test_suites:
        cases.setdefault(suite.method_name, []).extend(
            Case([*map(_loaded, case.inputs)], [*map(_loaded, case.expected_outputs)]) for case in suite.test_cases
        )
    return Bundle(memoryview(root.program), cases)


def _stored(values: Sequence[Any], slots: Sequence[pte.KernelTypes | None], what: str) -> list[tables.Value]:
    if len(values) != len(slots):
        raise ExportError(f"{what}s: expected {len(slots)}, got {len(values)}")
    return [tables.Value(_stored_value(values[i], slot, f"{what} {i}")) for i, slot in enumerate(slots)]


def _stored_value(value: Any, slot: pte.KernelTypes | None, what: str) -> tables.ValueUnion:
    if isinstance(slot, pte.Tensor):
        return _stored_tensor(value, slot, what)
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    match slot, value:
        case pte.Bool(), bool():
            return pte.Bool(value)
        case pte.Int(), int():
            return pte.Int(value)
        case pte.Double(), float() | int():
            return pte.Double(float(value))
    raise ExportError(f"{what}: cannot store a {type(value).__name__} for the program's {type(slot).__name__}")


def _stored_tensor(value: Any, slot: pte.Tensor, what: str) -> tables.Tensor:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ExportError(f"{what}: expected an array, got a {type(value).__name__}: {error}") from None
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    fits = list(array.shape) == slot.sizes
    if slot.shape_dynamism and array.ndim == len(slot.sizes):
        fits = all(size <= bound for size, bound in zip(array.shape, slot.sizes, strict=True))
    name = dtypes.NAME[slot.scalar_type]
    if not fits or str(array.dtype) != name:
        raise ExportError(f"{what}: expected {name}{slot.sizes}, got {array.dtype}{list(array.shape)}")
    strides_of(slot.sizes, slot.dim_order)  # checks the order
    return tables.Tensor(slot.scalar_type, list(array.shape), array.transpose(slot.dim_order).tobytes(), slot.dim_order)


def _loaded(value: tables.Value) -> Any:
    match value.val:
        case tables.Tensor(scalar_type, sizes, data, dim_order):
            return view_array(data, scalar_type, sizes, strides_of(sizes, dim_order))
        case pte.Int(number) | pte.Bool(number):
            return number
        case pte.Double(real):
            return real
    raise LoadError("the bundled program is damaged: a test case has an empty value")
