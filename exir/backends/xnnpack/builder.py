"""Collects the values and the nodes of one payload.

A payload's tensors are contiguous, and its images NHWC. So each value of the fx graph is held with its axes in some
order, and is transposed only when a reader needs another. A permute thus costs nothing by itself.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from rushlight.exir.backends.partition import Compiled
from rushlight.exir.emitter.storage import bytes_of
from rushlight.exir.ir.nodes import constant_of, tensor_type, type_of
from rushlight.exir.ir.rules import Declined, require
from rushlight.exir.ir.types import DimOrder, Size, TensorType
from rushlight.schema import xnnpack, xnnpack_payload

MOST_AXES = 6
DATATYPES = {torch.float32: xnnpack.Datatype.FP32, torch.float16: xnnpack.Datatype.FP16}
_NOT_IN_THE_PAYLOAD = 2**64 - 1


def check_tensor(value: object) -> TensorType:
    type_ = type_of(value)
    if not isinstance(type_, TensorType):
        raise Declined("one of its operands is a number that is computed at run time")
    require(type_.dtype in DATATYPES, f"XNNPACK takes float32 and float16, and this has a {type_}")
    require(1 <= type_.rank <= MOST_AXES, f"XNNPACK takes 1 to {MOST_AXES} axes, and this has a {type_}")
    require(type_.numel != 0, "XNNPACK takes no empty tensor")
    return type_


@dataclass(frozen=True)
class Quantized:
    datatype: xnnpack.Datatype
    parameters: xnnpack.QuantParams


@dataclass
class _Value:
    type: TensorType  # With its axes in memory order.
    quantized: Quantized | None = None
    constant: int = 0
    argument: fx.Node | None = None
    flags: int = 0


class Builder:
    def __init__(self) -> None:
        self._values: list[_Value] = []
        self._nodes: list[xnnpack.Node] = []
        self._constants: list[tuple[Tensor, fx.Node | None]] = []
        self._forms: dict[fx.Node, dict[DimOrder, int]] = {}
        self._quantized_forms: dict[tuple[fx.Node, DimOrder], list[int]] = defaultdict(list)

    def order_of(self, node: fx.Node) -> DimOrder:
        """The order in which the node can be read with no transpose."""
        return next(iter(self._forms.get(node) or [tensor_type(node).contiguous]))

    def read(self, node: fx.Node, order: DimOrder | None = None) -> int:
        """The floating-point value that holds the node in that order. A node that has not been written is an input."""
        type_ = check_tensor(node)
        order = order or tensor_type(node).contiguous
        if (constant := constant_of(node)) is not None:
            forms = self._forms.setdefault(node, {})
            if order not in forms:
                forms[order] = self.constant(constant.permute(order), node)
            return forms[order]
        if node not in self._forms:
            self._forms[node] = {
                tensor_type(node).contiguous: self._define(_Value(type_, argument=node, flags=xnnpack.INPUT))
            }
        forms = self._forms[node]
        held = self.order_of(node)
        if self._values[forms[held]].quantized is not None:
            forms[held] = self.convert(forms[held], None)
        if order not in forms:
            transpose = xnnpack.StaticTranspose(len(order), [held.index(axis) for axis in order], forms[held])
            forms[order] = self.add(transpose, type_.permuted(order))
        return forms[order]

    def read_quantized(self, node: fx.Node, order: DimOrder, quantized: Quantized) -> int:
        """As `read`. A result that is already quantized like that goes on with no conversion."""
        forms = self._quantized_forms[node, order]
        if not (found := [value for value in forms if self._values[value].quantized == quantized]):
            forms.append(self.convert(self.read(node, order), quantized))
        return found[0] if found else forms[-1]

    def convert(self, value: int, quantized: Quantized | None) -> int:
        return self.add(xnnpack.Convert(value), self.type_of(value), quantized=quantized)

    def store(self, tensor: Tensor, source: fx.Node | None) -> int:
        """Put the tensor's bytes in the file, and return their index in the payload."""
        self._constants.append((tensor, source))
        return len(self._constants)

    def constant(
        self,
        tensor: Tensor,
        source: fx.Node | None = None,
        quantized: Quantized | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> int:
        """`shape` is for numbers that the tensor holds several of in each element."""
        type_ = TensorType(tensor.dtype, shape or tuple(tensor.shape))
        return self._define(_Value(type_, quantized, constant=self.store(tensor, source)))

    def add(
        self, kind: Any, type_: TensorType, bounds: xnnpack.Bounds | None = None, quantized: Quantized | None = None
    ) -> int:
        """Append a node, and give it a new value to write."""
        output = kind.output_id = self._define(_Value(type_, quantized))
        self._nodes.append(xnnpack.Node(kind, bounds=bounds))
        return output

    def write(
        self, node: fx.Node, kind: Any, order: DimOrder | None = None, bounds: xnnpack.Bounds | None = None
    ) -> None:
        """Append a node that computes `node` in that order."""
        order = order or tensor_type(node).contiguous
        self.hold(node, self.add(kind, check_tensor(node).permuted(order), bounds), order)

    def hold(self, node: fx.Node, value: int, order: DimOrder | None = None) -> None:
        check_tensor(node)
        order = order or tensor_type(node).contiguous
        self._forms[node] = {order: value}
        if self._values[value].quantized is not None:
            self._quantized_forms[node, order].append(value)

    def reshape(self, value: int, shape: Sequence[Size]) -> int:
        inferred = sum(not isinstance(size, int) for size in shape)
        require(inferred <= 1, f"a reshape in XNNPACK has at most one dynamic size, and this has {inferred}")
        sizes = [size if isinstance(size, int) else 0 for size in shape]
        source = self._values[value]
        reshape = xnnpack.StaticReshape(len(sizes), sizes, value)
        return self.add(reshape, source.type.reshaped(*shape), quantized=source.quantized)

    def type_of(self, value: int) -> TensorType:
        return self._values[value].type

    def finish(self, inputs: list[fx.Node], outputs: list[fx.Node], upper_bound: Callable[[Size], int]) -> Compiled:
        for node in outputs:
            value = self.read(node)
            if self._values[value].flags or self._values[value].constant:
                value = self.add(xnnpack.Copy(value), tensor_type(node))
            self._values[value].argument, self._values[value].flags = node, xnnpack.OUTPUT
        arguments = {node: index for index, node in enumerate([*inputs, *outputs])}
        graph = xnnpack.Graph("0", self._nodes, num_externs=len(arguments), constant_data=[xnnpack.ConstantData()])
        for index, item in enumerate(self._values):
            tensor = xnnpack.TensorValue(
                item.quantized.datatype if item.quantized else DATATYPES[item.type.dtype],
                item.type.rank,
                list(map(upper_bound, item.type.shape)),
                item.constant,
                xnnpack.NO_VALUE if item.argument is None else arguments[item.argument],
                item.flags,
                index,
            )
            quantized = item.quantized and xnnpack.QuantizedTensorValue(tensor, item.quantized.parameters)
            graph.values.append(xnnpack.Value(quantized or tensor))
            if item.flags:
                (graph.input_ids if item.flags == xnnpack.INPUT else graph.output_ids).append(index)

        named_data, sources = {}, {}
        for constant, source in self._constants:
            data = bytes_of(constant)
            key = hashlib.sha256(data).hexdigest()
            graph.constant_data.append(xnnpack.ConstantData(_NOT_IN_THE_PAYLOAD, len(data), key))
            named_data[key] = data
            if source is not None:
                sources[key] = source
        return Compiled(xnnpack_payload.pack(graph), named_data, sources=sources)

    def _define(self, value: _Value) -> int:
        self._values.append(value)
        return len(self._values) - 1
