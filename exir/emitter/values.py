"""A method's register file, and the memory behind its tensors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from rushlight.errors import ExportError
from rushlight.exir.emitter.storage import ACTIVATION_ARENA, allocation
from rushlight.exir.ir.origin import Origin
from rushlight.exir.ir.types import Size, TensorType, dtype_name
from rushlight.exir.memory.planner import Buffer, plan
from rushlight.exir.sizes.rules import SizeRules
from rushlight.schema import dtypes
from rushlight.schema import program as schema
from rushlight.schema.program import LARGEST_SIZE

_LARGEST_ARENA = 2**38
_LARGEST_INTEGER = 2**63 - 1
_MEMORY_FORMATS = [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d]


@dataclass(frozen=True)
class Ref:
    """An index into the values, as opposed to a literal int."""

    index: int


@dataclass
class Values:
    rules: SizeRules
    items: list[schema.EValue] = field(default_factory=list)
    buffers: dict[Ref, Buffer] = field(default_factory=dict)  # A view has its base's.
    _planned: list[tuple[schema.Tensor, Buffer]] = field(default_factory=list)
    _literals: dict[str, Ref] = field(default_factory=dict)

    def add(self, value: schema.KernelTypes) -> Ref:
        self.items.append(schema.EValue(value))
        return Ref(len(self.items) - 1)

    def tensor(self, ref: Ref) -> schema.Tensor:
        tensor = self.items[ref.index].val
        assert isinstance(tensor, schema.Tensor)
        return tensor

    def add_tensor(self, type_: TensorType, origin: Origin, dim_order: Sequence[int] | None = None) -> Ref:
        """A tensor at the upper bounds of its sizes, with no memory yet."""
        sizes = [self.upper_bound(size, origin) for size in type_.shape]
        dynamism = schema.TensorShapeDynamism.STATIC if type_.is_static else schema.TensorShapeDynamism.DYNAMIC_BOUND
        order = list(dim_order or range(type_.rank))
        return self.add(schema.Tensor(_scalar_type(type_.dtype), sizes=sizes, dim_order=order, shape_dynamism=dynamism))

    def upper_bound(self, size: Size, origin: Origin) -> int:
        bound = self.rules.upper_bound(size)
        if bound is None or bound > LARGEST_SIZE:
            raise ExportError(
                f"a size has no bound below 2**31 in {origin}\nMemory is planned at export. If that size depends on "
                'data, bound it with a clamp or torch._check(size <= N), or pass max_sizes={"from_data": N}'
            )
        return max(bound, 0)

    def add_view(self, source: Ref, type_: TensorType, origin: Origin) -> Ref:
        view = self.add_tensor(type_, origin)
        if source in self.buffers:
            self.buffers[view] = self.buffers[source]
        return view

    def allow_overwriting(self, result: Ref, candidates: Iterable[Ref], operands: Collection[Ref]) -> None:
        """By the call that gives `result`, unless it also reads those bytes through another of its operands."""
        for ref in candidates if result in self.buffers else ():
            buffer = self.buffers.get(ref)
            if buffer and all(other == ref or self.buffers.get(other) is not buffer for other in operands):
                self.buffers[result].may_overwrite.append(buffer)

    def allocate(self, ref: Ref, instruction: int) -> Ref:
        self.buffers[ref] = Buffer(dtypes.num_bytes(self.tensor(ref)), instruction, instruction)
        self._planned.append((self.tensor(ref), self.buffers[ref]))
        return ref

    def keep(self, refs: Iterable[Ref], instruction: int) -> None:
        """Their contents are needed up to this instruction."""
        for buffer in filter(None, map(self.buffers.get, refs)):
            buffer.last = max(buffer.last, instruction)

    def keep_through_loop(self, start: int, end: int) -> None:
        """What a loop reads from before it, it reads again in its next round."""
        for _, buffer in self._planned:
            if buffer.first < start <= buffer.last:
                buffer.last = max(buffer.last, end)

    def plan_memory(self, alignment: int) -> int:
        most = max((buffer.size for _, buffer in self._planned), default=0)
        size = most if most > _LARGEST_ARENA else plan([buffer for _, buffer in self._planned], alignment)
        if size > _LARGEST_ARENA:
            largest = max(self._planned, key=lambda pair: pair[1].size)[0].sizes
            raise ExportError(
                f"at its upper bounds the model needs over {_LARGEST_ARENA >> 30} GiB, which no file may plan; "
                f"its largest tensor has the sizes {largest}"
            )
        for tensor, buffer in self._planned:
            tensor.allocation_info = allocation(ACTIVATION_ARENA, buffer.offset)
        return size

    def argument(self, value: Any, schema_type: str = "") -> Ref:
        """A Ref, a literal, or a list of those. Only its type in the operator's schema tells what a list is."""
        if isinstance(value, Ref):
            return value
        stored = self._list(value, schema_type) if isinstance(value, list | tuple) else literal(value)
        if repr(stored) not in self._literals:
            self._literals[repr(stored)] = self.add(stored)
        return self._literals[repr(stored)]

    def _list(self, items: Sequence[Any], schema_type: str) -> schema.KernelTypes:
        if "Optional[Tensor]" in schema_type:
            return schema.OptionalTensorList([-1 if item is None else item.index for item in items])
        if "Tensor" in schema_type:
            return schema.TensorList([item.index for item in items])
        if "bool" in schema_type:
            return schema.BoolList(list(items))
        if "float" in schema_type:
            return schema.DoubleList(list(map(float, items)))
        return schema.IntList([self.argument(item).index for item in items])


def literal(value: Any) -> schema.KernelTypes:
    if value is None or isinstance(value, torch.device):
        return schema.Null()
    if isinstance(value, bool):
        return schema.Bool(value)
    if isinstance(value, int):
        if not -_LARGEST_INTEGER - 1 <= value <= _LARGEST_INTEGER:
            raise ExportError(f"the integer {value} does not fit in 64 bits")
        return schema.Int(value)
    if isinstance(value, float):
        return schema.Double(value)
    if isinstance(value, str):
        return schema.String(value)
    if isinstance(value, torch.dtype):
        return schema.Int(_scalar_type(value))
    if isinstance(value, torch.memory_format):
        return schema.Int(_MEMORY_FORMATS.index(value))
    if value is torch.strided:
        return schema.Int(0)
    raise ExportError(f"a file can't hold the value {value!r}")


def _scalar_type(dtype: torch.dtype) -> schema.ScalarType:
    if dtype_name(dtype) not in dtypes.BY_NAME:
        raise ExportError(f"a file can't hold a tensor of {dtype_name(dtype)}")
    return dtypes.BY_NAME[dtype_name(dtype)]
