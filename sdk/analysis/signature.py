"""A method's inputs and outputs, as the file declares them and as they came."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.schema import dtypes
from rushlight.schema import program as p
from rushlight.sdk.analysis.model import Model
from rushlight.sdk.instructions import value_of
from rushlight.sdk.modules import Record


def input_names(model: Model, plan: p.ExecutionPlan) -> list[str]:
    names = model.record(plan).input_names
    return names if len(names) == len(plan.inputs) else [f"input{position}" for position in range(len(plan.inputs))]


def in_order_of(names: Collection[str], values: Mapping[str, Any]) -> list[Any]:
    """Two programs' values are paired by the names that both have, and the others in their order."""
    if len(names) != len(values):
        return list(values.values())
    others = (value for name, value in values.items() if name not in names)
    return [values[name] if name in values else next(others) for name in names]


def changed_inputs(model: Model, plan: p.ExecutionPlan, inputs: Sequence[Any]) -> dict[str, Any]:
    """After a run, they count among its outputs."""
    names = input_names(model, plan)
    return {f"changed.{names[position]}": inputs[position] for position in model.record(plan).changed_inputs}


def stored_value(value: p.KernelTypes | None) -> Any:
    """The number or string that the file holds. None for anything else."""
    match value:
        case p.Int(stored) | p.Bool(stored) | p.Double(stored) | p.String(stored):
            return stored
    return None


def declared_inputs(model: Model, plan: p.ExecutionPlan) -> list[Record]:
    """`shape` has the upper bounds. `ranges` has the lower bound too, for the axes where the file records it."""
    record = model.record(plan)
    return [
        _declared(name, value_of(plan, plan.inputs[position]))
        | {
            "ranges": [{"axis": r.axis, "min": r.min, "max": r.max} for r in record.ranges if r.input == position],
            "changed": position in record.changed_inputs,
        }
        for position, name in enumerate(input_names(model, plan))
    ]


def declared_outputs(model: Model, plan: p.ExecutionPlan) -> list[Record]:
    outputs = [_declared(name, value_of(plan, index)) for name, index in model.results(plan).items()]
    computed = any(chain.instructions for chain in plan.chains)  # then a stored number may be a placeholder
    return [output | {"value": None} if computed else output for output in outputs]


def _declared(name: str, value: p.KernelTypes | None) -> Record:
    if isinstance(value, p.Tensor):
        dtype, dynamic = dtypes.NAME[value.scalar_type], bool(value.shape_dynamism)
        return {"name": name, "dtype": dtype, "shape": value.sizes, "dynamic": dynamic, "value": None}
    stored = stored_value(value)
    kind = type(stored).__name__ if stored is not None else "None" if value == p.Null() else type(value).__name__
    return {"name": name, "dtype": kind, "shape": None, "dynamic": False, "value": stored}


def actual(name: str, value: Any) -> Record:
    if isinstance(value, np.ndarray):
        return {"name": name, "dtype": str(value.dtype), "shape": list(value.shape), "value": None}
    return {"name": name, "dtype": "None" if value is None else type(value).__name__, "shape": None, "value": value}
