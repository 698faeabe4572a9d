"""Writes small programs by hand, so that the runtime is tested apart from the exporter, and on faulty files too."""

import json

import numpy as np

from rushlight.schema import codec, container, debug, flat_tensor, metadata
from rushlight.schema import program as pte

_SCALAR_TYPES = {
    "uint8": 0,
    "int8": 1,
    "int32": 3,
    "int64": 4,
    "float16": 5,
    "float32": 6,
    "float64": 7,
    "bool": 11,
    "bfloat16": 15,
}
_LITERALS = {bool: pte.Bool, int: pte.Int, float: pte.Double, str: pte.String}


class Ref(int):
    """The index of a value."""


class Builder:
    """One program. Each method is written in turn, after `begin`."""

    def __init__(self, record=True):
        self.program = pte.Program(constant_segment=pte.SubsegmentOffsets(0, [0]))
        self.program.mutable_data_segments = [pte.SubsegmentOffsets(1, [0])]
        self.metadata = metadata.Metadata(metadata.VERSION, "0.1.0", shared_arena=2) if record else None
        self.debug = debug.DebugData()
        self._constants = bytearray()
        self._initial_state = bytearray()
        self._external = {}
        self.begin("forward")

    def begin(self, name):
        self.plan = pte.ExecutionPlan(name, chains=[pte.Chain()], non_const_buffer_sizes=[0, 0, 0])
        self.record = metadata.MethodRecord(name)
        self.instructions = self.plan.chains[0].instructions
        self.program.execution_plan.append(self.plan)
        self.debug.methods.append(debug.MethodDebug(name))
        if self.metadata:
            self.metadata.methods.append(self.record)

    def value(self, item):
        if isinstance(item, Ref):
            return item
        if isinstance(item, list):
            refs = [self.value(entry) for entry in item]
            of_tensors = refs and isinstance(self[refs[0]], pte.Tensor)
            item = pte.TensorList(refs) if of_tensors else pte.IntList(refs)
        elif item is None:
            item = pte.Null()
        elif type(item) in _LITERALS:
            item = _LITERALS[type(item)](item)
        self.plan.values.append(pte.EValue(item))
        return Ref(len(self.plan.values) - 1)

    def __getitem__(self, ref):
        return self.plan.values[ref].val

    def tensor(self, *sizes, dtype="float32", arena=1, dynamic=False, order=None):
        """With `arena=None` it has no memory."""
        tensor = pte.Tensor(pte.ScalarType(_SCALAR_TYPES[dtype]), sizes=list(sizes))
        tensor.dim_order = list(order or range(len(sizes)))
        tensor.shape_dynamism = pte.TensorShapeDynamism(int(dynamic))
        if arena:
            high, low = divmod(self.plan.non_const_buffer_sizes[arena], 2**32)
            tensor.allocation_info = pte.AllocationDetails(arena, low, high)
            nbytes = int(np.prod(sizes, dtype=object)) * (2 if dtype == "bfloat16" else np.dtype(dtype).itemsize)
            self.plan.non_const_buffer_sizes[arena] += -(-nbytes // 64) * 64
        return self.value(tensor)

    def constant(self, array, key=None):
        """With a key it is kept in the .ptd file."""
        ref = self.tensor(*array.shape, dtype=array.dtype.name, arena=None)
        if key:
            self[ref].extra_tensor_info = pte.ExtraTensorInfo(0, key, pte.TensorDataLocation.EXTERNAL)
            self._external[key] = (self[ref], array.tobytes())
        else:
            self[ref].data_buffer_idx = _store(array, self._constants, self.program.constant_segment)
        return ref

    def state(self, array):
        ref = self.tensor(*array.shape, dtype=array.dtype.name, arena=2)
        self[ref].data_buffer_idx = _store(array, self._initial_state, self.program.mutable_data_segments[0])
        return ref

    def input(self, item, name=None):
        self.plan.inputs.append(self.value(item))
        self.record.input_names.append(name or "")
        return self.plan.inputs[-1]

    def output(self, *items):
        self.plan.outputs += map(self.value, items)
        return self

    def nest(self, args, kwargs, result):
        """Each is an example, with None for its leaves."""
        specs = (json.dumps([1, _spec(example)]) for example in [(args, kwargs), result])
        self.plan.container_meta_type = pte.ContainerMetadata(*specs)

    def emit(self, instruction, origin=None):
        self.instructions.append(pte.Instruction(instruction))
        self.debug.methods[-1].instruction_origins.append(len(self.debug.origins) if origin else -1)
        self.debug.origins += [origin] if origin else []
        return instruction

    def call(self, key, *args, origin=None):
        """Returns the last argument."""
        name, _, overload = key.partition(".")
        if pte.Operator(name, overload) not in self.plan.operators:
            self.plan.operators.append(pte.Operator(name, overload))
        refs = [self.value(arg) for arg in args]
        self.emit(pte.KernelCall(self.plan.operators.index(pte.Operator(name, overload)), refs), origin)
        return refs[-1]

    def add(self, a, b, out):
        return self.call("aten::add.out", a, b, 1, out)

    def build(self):
        named = {debug.KEY: codec.encode(self.debug, debug.IDENTIFIER)}
        if self.metadata:
            named[metadata.KEY] = codec.encode(self.metadata, metadata.IDENTIFIER)
        self.program.named_data = [pte.NamedData(key, 2 + i) for i, key in enumerate(named)]
        segments = [bytes(self._constants), bytes(self._initial_state), *named.values()]
        return b"".join(container.pack_program(self.program, [[segment] for segment in segments]))

    def build_data(self):
        entries = [
            flat_tensor.NamedData(key, i, flat_tensor.TensorLayout(tensor.scalar_type, tensor.sizes, tensor.dim_order))
            for i, (key, (tensor, _)) in enumerate(self._external.items())
        ]
        segments = [[data] for _, data in self._external.values()]
        return b"".join(container.pack_data(flat_tensor.FlatTensor(named_data=entries), segments))


def doubler(*sizes, dtype="float32", **options):
    """x + x."""
    b = Builder()
    x = b.input(b.tensor(*sizes, dtype=dtype, **options), "x")
    return b.output(b.add(x, x, b.tensor(*sizes, dtype=dtype, **options)))


def identity(*sizes, **options):
    b = Builder()
    return b.output(b.input(b.tensor(*sizes, **options), "x"))


def accumulator(initial=(10, 20)):
    """`forward` adds its input to the state and returns that; `peek` only returns it."""
    b = Builder()
    total = b.state(np.float32(initial))
    x = b.input(b.tensor(len(initial)), "x")
    b.call("aten::copy_", total, b.add(total, x, b.tensor(len(initial))), False)
    b.output(total)
    b.begin("peek")
    return b.output(b.state(np.float32(initial)))


def spinner():
    """Loops for ever unless its input is true, and then returns how often it went round."""
    b = Builder()
    stop = b.input(b.tensor(dtype="bool"), "stop")
    count = b.value(0)
    b.call("executorch_prim::add.Scalar", count, 1, count)
    b.emit(pte.JumpFalseCall(stop, 0))
    return b.output(count)


def without_checksum(content):
    """As another exporter writes it, so that a test's changes reach the checks behind the checksum."""
    return content[:56] + bytes(24) + content[80:]


def _store(array, segment, entries):
    entries.offsets.append(len(segment))
    segment += array.tobytes() + bytes(-array.nbytes % 16)
    return len(entries.offsets) - 1


def _spec(example):
    if example is None:
        return {"type": None, "context": None, "children_spec": []}
    is_dict = isinstance(example, dict)
    return {
        "type": f"builtins.{type(example).__name__}",
        "context": json.dumps(list(example) if is_dict else None),
        "children_spec": [_spec(child) for child in (example.values() if is_dict else example)],
    }
