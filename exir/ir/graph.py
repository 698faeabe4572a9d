"""The Graph that goes from stage to stage, and its read-only view."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from rushlight.errors import ExportError
from rushlight.exir.ir.nodes import TensorKey, blocks, operator_name, origin_of, type_of
from rushlight.exir.ir.origin import Origin, read_origin
from rushlight.exir.ir.paths import Trace, programs
from rushlight.exir.ir.types import Size, Type, tensors_in, type_of_value

# A flat input's index and one of its axes. Axis -1 is the value of an integer input.
Axis = tuple[int, int]


@dataclass(frozen=True)
class Request:
    """The sizes that the user wants an axis to take."""

    min: int
    max: int
    step: int = 1
    name: str | None = None  # Of its Dim, or of the one from which that is derived.


@dataclass(frozen=True)
class Signature:
    """How the model is called. Inputs are flat, in the order of `structure`, which holds (args, kwargs)."""

    examples: list[Any]
    structure: pytree.TreeSpec
    input_names: list[str]
    parameter_names: list[str]
    requests: dict[Axis, Request]
    # The model may fix an axis that was asked for, but not all of one of these groups.
    must_vary: Sequence[Collection[Axis]] = ()
    data_bound: int | None = None  # For the sizes that depend on data, and that nothing else bounds.

    def describe(self, axis: Axis) -> str:
        return axis_name(self.input_names[axis[0]], axis[1])


def axis_name(input_name: str, axis: int) -> str:
    return input_name if axis < 0 else f"{input_name}.shape[{axis}]"


@dataclass(frozen=True)
class Op:
    type: str  # Such as "conv2d".
    operator: str  # Such as "aten::conv2d".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    input_shapes: tuple[tuple[Size, ...], ...]
    output_shapes: tuple[tuple[Size, ...], ...]
    source: Origin

    def __str__(self) -> str:
        shapes = ", ".join(str(list(shape)) for shape in self.output_shapes)
        return f"{', '.join(self.outputs)} = {self.operator}({', '.join(self.inputs)}) {shapes}  # {self.source}"


@dataclass(frozen=True)
class Block:
    ops: tuple[Op, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """One method of a model, as `trace` captured it."""

    _model: torch.nn.Module  # Calling it is the oracle.
    _signature: Signature
    _trains: bool  # The method also computes the gradients of its first output.
    _traces: list[Trace]  # The first is at the example's sizes. Lowering adds one where the model goes another way.
    # From examples, the axes to freeze, and the weights that are state. An ExportedProgram can't be traced again.
    _trace_at: Callable[[list[Any], Collection[Axis], Collection[TensorKey]], Trace] | None = None
    _multiplied: Collection[TensorKey | None] = ()  # The weights of the linear layers in the file's other methods.

    @property
    def exported(self) -> ExportedProgram:
        """What torch.export made of the model. If that branches in Python, this is one of its paths."""
        return next(iter(self._traces[0].paths))

    @property
    def _carried(self) -> set[TensorKey]:
        """The tensors that it replaces. Each is state only if some method reads it."""
        return {key for trace in self._traces for key in trace.carried}

    @property
    def num_blocks(self) -> int:
        """One for the method, and one for each body of control flow."""
        return len(self._blocks())

    def block(self, index: int) -> Block:
        """Block 0 is the method itself. The others are the bodies of its control flow."""
        graphs = self._blocks()
        if not 0 <= index < len(graphs):
            raise ExportError(f"there is no block {index}: the graph has {len(graphs)}")
        nodes = [node for node in graphs[index].nodes if node.op == "call_function"]
        return Block(tuple(_describe(node) for node in nodes if _is_work(node)))

    def __repr__(self) -> str:
        listings = ["".join(f"\n  {op}" for op in self.block(index).ops) for index in range(self.num_blocks)]
        return "\n".join(f"block {index}:{listing}" for index, listing in enumerate(listings))

    def _blocks(self) -> list[fx.Graph]:
        modules = [module for program in programs(self._traces[0].tree) for module in program.graph_module.modules()]
        return [block for module in modules if isinstance(module, fx.GraphModule) for block in blocks(module.graph)]


def _is_work(node: fx.Node) -> bool:
    return node.target not in (operator.getitem, torch.ops.aten._assert_tensor_metadata.default)


def _type(node: fx.Node) -> Type:
    return type_of(node) if "type" in node.meta else type_of_value(node.meta.get("val"))


def _describe(node: fx.Node) -> Op:
    name = operator_name(node.target)
    items = [user for user in node.users if user.target is operator.getitem]
    return Op(
        type=name.rpartition("::")[2].partition(".")[0],
        operator=name,
        inputs=tuple(item.name for item in node.all_input_nodes),
        outputs=tuple(item.name for item in items or [node]),
        input_shapes=tuple(tensor.shape for item in node.all_input_nodes for tensor in tensors_in(_type(item))),
        output_shapes=tuple(tensor.shape for tensor in tensors_in(_type(node))),
        source=origin_of(node) if "origin" in node.meta else read_origin(node),
    )
