"""One method of a loaded program: its calling convention, around the C++ that runs it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rushlight.errors import RunError
from rushlight.schema import structure
from rushlight.schema.structure import LEAF, Structure

from . import arrays
from .signature import Input, Output, Signature


@dataclass
class Method:
    name: str
    execute: Callable[..., Any]  # See run.h.
    check_apart: Callable[[list[Any]], None]  # See runtime/executor/changed_inputs.h.
    input_dtypes: list[str | None]  # None where the input is not a tensor.
    input_names: list[str]
    parameter_names: list[str]
    input_structure: str
    output_structure: str
    num_outputs: int
    changed_inputs: list[int]  # The first outputs are their new values.
    first_result: int  # `run` leaves those out for our files, and returns them for ExecuTorch's, as it does.

    def __post_init__(self) -> None:
        self.is_direct = not self.changed_inputs

    def run(self, inputs: Sequence[Any], timeout: float | None = None, tracer: object = None) -> list[Any]:
        views = self._view_inputs(inputs)
        ready = [arrays.readable(view) if isinstance(view, np.ndarray) else view for view in views]
        self._check_changed_inputs(inputs, views)
        outputs: list[Any] = self.execute(ready, to_seconds(timeout), tracer)
        if outputs is NotImplemented:
            raise RunError(f"{self.name}: an input has more than 16 axes, or is not valid text")
        for index, changed in zip(self.changed_inputs, outputs, strict=False):
            self._write_back(index, views[index], changed)
        return outputs[self.first_result :]

    def is_named_tuple(self, inputs: object) -> bool:
        """Whether this is a named tuple that has any of the inputs' names, and so is taken by them."""
        return any(field in self._names for field in getattr(inputs, "_fields", ()))

    def in_order(self, inputs: Any) -> list[Any]:
        """The flat inputs, from their names."""
        inputs = inputs if isinstance(inputs, Mapping) else inputs._asdict()
        names = self._names
        if set(inputs) != set(names):
            hint = (
                "" if all(self.input_names) else "; the file was stripped, or is another exporter's, so it lacks names"
            )
            raise RunError(f"{self.name}: expected the inputs {names}, got {list(inputs)}{hint}")
        return [inputs[name] for name in names]

    def signature(self, inputs: list[Any], outputs: list[Any]) -> Signature:
        """From what `Instance.describe_values` gives."""
        taken = [
            Input(name, *_declared(dtype, most), tuple(zip(least, most, strict=True)), index in self.changed_inputs)
            for index, (name, (dtype, least, most)) in enumerate(zip(self._names, inputs, strict=True))
        ]
        results = outputs[self.first_result :]
        names = self._outputs.output_names(len(results))
        given = [Output(name, *_declared(*result)) for name, result in zip(names, results, strict=True)]
        return Signature(tuple(taken), tuple(given))

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The flat inputs of a call with the model's own signature."""
        positional, keywords = self._inputs.children
        names = self.parameter_names
        # The parameters that were exported by position, under their names if the file has those, and then the rest.
        keys = [*(names[i] if i < len(names) else i for i in range(len(positional.children))), *keywords.keys]
        given: dict[str | int, Any] = {names[i] if i < len(names) else i: value for i, value in enumerate(args)}
        if repeated := given.keys() & kwargs.keys():
            raise RunError(f"{self.name}: got two values for {sorted(map(str, repeated))[0]!r}")
        given.update(kwargs.items())
        if given.keys() != set(keys):
            raise RunError(f"{self.name}: expected the arguments ({_listed(keys)}), got ({_listed(list(given))})")
        try:
            children = zip(keys, positional.children + keywords.children, strict=True)
            leaves = [leaf for key, child in children for leaf in child.flatten(given[key], _listed([key]))]
        except TypeError as error:
            raise RunError(f"{self.name}: {error}") from None
        known = set(self.input_names)
        for (path, _), name in zip(leaves, self.input_names, strict=True):
            # A model may read a named tuple by name or by position, so neither order would be sure to be right.
            if path != name and path in known:
                raise RunError(f"{self.name}: got {path} in the place of {name}; give the fields in the exported order")
        return [value for _, value in leaves]

    def nest(self, outputs: list[Any]) -> Any:
        """The model's own result, from what `run` returns."""
        return self._outputs.build(iter(outputs[len(outputs) - self._num_results :]))

    @cached_property
    def flat_arity(self) -> int:
        """How many arguments a call has if they are the flat inputs, and it changes none; otherwise -1."""
        count = len(self.input_dtypes)
        return count if self._inputs == _positional(count) and self.is_direct else -1

    @cached_property
    def plain_arity(self) -> int:
        """The same, if the call also returns the one output."""
        return self.flat_arity if self._outputs == LEAF and self.num_outputs == 1 else -1

    @cached_property
    def _inputs(self) -> Structure:
        count = len(self.input_dtypes)
        found = self._parse(self.input_structure) if self.input_structure and count else _positional(count)
        if [child.kind for child in found.children] != [tuple, dict] or found.count_leaves() != count:
            raise RunError(f"{self.name}: the file's structure of inputs does not fit its {count}; use run()")
        return found

    @cached_property
    def _outputs(self) -> Structure:
        count = self.num_outputs - self.first_result
        if not self.output_structure:
            return LEAF if count == 1 else structure.flat(count)
        found = self._parse(self.output_structure)
        if found.count_leaves() > count:
            raise RunError(f"{self.name}: the file's structure of outputs does not fit its {count}; use run()")
        # A training method lists gradients and parameters after its results, and its structure may leave them out.
        return (
            found
            if count - found.count_leaves() <= len(self.changed_inputs) - self.first_result
            else structure.flat(count)
        )

    @cached_property
    def _num_results(self) -> int:
        return self._outputs.count_leaves()

    @cached_property
    def _names(self) -> list[str]:
        """A file that records no names still has those of its keyword arguments."""
        if all(self.input_names):
            return self.input_names
        return [
            f"{key}{''.join(f'[{step!r}]' for step in rest)}" if is_keyword else f"input{index}"
            for index, (is_keyword, key, *rest) in enumerate(self._inputs.paths())
        ]

    def _parse(self, text: str) -> Structure:
        try:
            return structure.parse(text)
        except ValueError as error:
            raise RunError(f"{self.name}: the file's structure of inputs or outputs is damaged: {error}") from None

    def _view_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        count = len(self.input_dtypes)
        if not isinstance(inputs, list | tuple):
            raise RunError(f"{self.name}: expected a list or a mapping of inputs, got {type(inputs).__name__}")
        if len(inputs) != count:
            raise RunError(f"{self.name}: expected {count} input{'s' * (count != 1)}, got {len(inputs)}")
        views = []
        for index, (value, dtype) in enumerate(zip(inputs, self.input_dtypes, strict=True)):
            try:
                views.append(arrays.to_tensor(value, arrays.dtype_named(dtype)) if dtype else arrays.to_scalar(value))
            except (TypeError, ValueError, BufferError, RuntimeError, OverflowError) as error:
                raise self._input_error(index, str(error)) from None
        return views

    def _check_changed_inputs(self, inputs: Sequence[Any], views: list[Any]) -> None:
        for index in self.changed_inputs:
            view = views[index]
            if arrays.is_literal(inputs[index]) or isinstance(inputs[index], np.generic) or not view.flags.writeable:
                raise self._input_error(
                    index, "the model changes it in place, so pass a writable array, such as a copy"
                )
        if self.changed_inputs:
            self.check_apart(views)

    def _write_back(self, index: int, array: arrays.Array, changed: arrays.Array) -> None:
        if changed.shape != array.shape:
            raise self._input_error(index, f"the file changes its shape, to {list(changed.shape)}")
        array[...] = changed

    def _input_error(self, index: int, message: str) -> RunError:
        name = self.input_names[index]
        return RunError(f"{self.name}, input {index}{name and f' ({name})'}: {message}")


def _declared(dtype: Any, sizes: list[int]) -> tuple[Any, tuple[int, ...] | None]:
    return dtype, tuple(sizes) if isinstance(dtype, np.dtype) else None


def _positional(count: int) -> Structure:
    return Structure(tuple, (structure.flat(count), Structure(dict)))


def _listed(keys: list[Any]) -> str:
    return ", ".join(key if isinstance(key, str) else f"argument {key}" for key in keys)


def to_seconds(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float | np.number) or not timeout >= 0:
        raise RunError(f"expected a timeout in seconds, of at least 0, got {timeout!r}")
    return float(timeout)
