"""Writes programs of one XNNPACK delegate by hand, so that faulty ones can be written too."""

import numpy as np

import rushlight
from rushlight.runtime.tests.programs import Builder
from rushlight.schema import program as pte
from rushlight.schema import xnnpack as xnn
from rushlight.schema import xnnpack_payload
from rushlight.schema.xnnpack import Datatype

_DATATYPES = {"float32": Datatype.FP32, "float16": Datatype.FP16}


class Delegate:
    """Inputs are declared before outputs."""

    def __init__(self):
        self.graph = xnn.Graph("0", constant_data=[xnn.ConstantData()])
        self.constants = bytearray()
        self.builder = Builder(record=False)
        self.arguments = []
        self.backend_id = xnn.BACKEND_ID

    def value(self, *sizes, datatype=Datatype.FP32, quantization=None, **fields):
        tensor = xnn.TensorValue(datatype, len(sizes), list(sizes), id_out=len(self.graph.values), **fields)
        self.graph.values.append(xnn.Value(xnn.QuantizedTensorValue(tensor, quantization) if quantization else tensor))
        return tensor.id_out

    def __getitem__(self, value):
        kind = self.graph.values[value].kind
        return getattr(kind, "tensor_value", kind)

    def store(self, array):
        self.graph.constant_data.append(xnn.ConstantData(len(self.constants), array.nbytes))
        self.constants += array.tobytes() + bytes(-array.nbytes % 16)
        return len(self.graph.constant_data) - 1

    def constant(self, array, sizes=None, **options):
        options.setdefault("datatype", _DATATYPES.get(array.dtype.name))
        return self.value(*(sizes or array.shape), constant_buffer_idx=self.store(array), **options)

    def input(self, *sizes, **options):
        return self._argument(xnn.INPUT, self.builder.input, sizes, **options)

    def output(self, *sizes, **options):
        return self._argument(xnn.OUTPUT, self.builder.output, sizes, **options)

    def _argument(self, flags, declare, sizes, dtype="float32", dynamic=False, order=None, **options):
        self.arguments.append(self.builder.tensor(*sizes, dtype=dtype, dynamic=dynamic, order=order))
        declare(self.arguments[-1])
        options.setdefault("datatype", _DATATYPES.get(dtype))
        stored = [sizes[axis] for axis in order or range(len(sizes))] or [1]
        return self.value(*stored, flags=flags, external_id=len(self.arguments) - 1, **options)

    def add(self, kind, bounds=None):
        self.graph.nodes.append(xnn.Node(kind, bounds=bounds and xnn.Bounds(*bounds)))
        return kind.output_id

    def payload(self):
        return xnnpack_payload.pack(self.graph, bytes(self.constants))

    def build(self, payload=None):
        self.builder.program.backend_delegate_data = [pte.BackendDelegateInlineData(payload or self.payload())]
        self.builder.plan.delegates = [pte.BackendDelegate(self.backend_id, pte.BackendDelegateDataReference())]
        if not self.builder.instructions:
            self.builder.emit(pte.DelegateCall(0, self.arguments))
        return self.builder.build()

    def run(self, *inputs):
        return rushlight.load(self.build()).run("forward", inputs)


def random(*sizes, seed=0):
    return np.random.default_rng([seed, *sizes]).standard_normal(sizes, np.float32)


def convolution(
    kind, images, filter_, output, kernel, channels, features, groups=1, bias=xnn.NO_VALUE, padding=(0,) * 4
):
    return kind(*padding, *kernel, 1, 1, 1, 1, channels, features, groups, 0, 0, images, filter_, bias, output)


def linear():
    """relu(x @ weight.T), of [2, 3] and [4, 3]."""
    d = Delegate()
    x, y = d.input(2, 3), d.output(2, 4)
    d.add(xnn.FullyConnected(x, d.constant(random(4, 3)), xnn.NO_VALUE, y), (0, np.inf))
    return d


def every_table():
    """A valid graph that has each kind of table, for images of up to [2, 6, 6, 4]."""
    d = Delegate()
    x, y = d.input(2, 6, 6, 4, dynamic=True), d.output(2, 3, dynamic=True)
    grid = {"datatype": Datatype.QINT8, "quantization": xnn.PerTensorQuant(0.05, 3)}
    ones = np.ones((4, 3, 3, 4), np.int8)
    channels = xnn.PerChannelQuant([], 0, d.store(np.full(4, 0.1, np.float32)), 4)
    weights = d.constant(ones, datatype=Datatype.QCINT8, quantization=channels)
    q = d.add(xnn.Convert(x, d.value(2, 6, 6, 4, **grid)))
    q = d.add(convolution(xnn.Conv2d, q, weights, d.value(2, 4, 4, 4, **grid), (3, 3), 4, 4), (0, 6))
    v = d.add(xnn.Convert(q, d.value(2, 4, 4, 4)))
    taps, bias = d.constant(random(1, 2, 2, 4)), d.constant(random(4))
    v = d.add(convolution(xnn.DepthwiseConv2d, v, taps, d.value(2, 3, 3, 4), (2, 2), 1, 1, 4, bias))
    v = d.add(convolution(xnn.ConvTranspose2d, v, d.constant(random(4, 2, 2, 2)), d.value(2, 4, 4, 4), (2, 2), 2, 2, 2))
    v = d.add(xnn.MaxPooling2d(0, 1, 1, 0, 2, 2, 1, 1, 1, 1, v, d.value(2, 4, 4, 4)))
    v = d.add(xnn.AvgPooling2d(0, 0, 0, 0, 2, 2, 2, 2, 0, 0, v, d.value(2, 2, 2, 4)))
    v = d.add(xnn.StaticResizeBilinear2D(4, 3, v, d.value(2, 4, 3, 4)))
    v = d.add(xnn.StaticConstantPad([0, 0, 1, 0], [0, 0, 0, 0], 1, v, d.value(2, 4, 4, 4)))
    w = d.add(xnn.StaticTranspose(4, [0, 2, 1, 3], v, d.value(2, 4, 4, 4)))
    v = d.add(xnn.BatchMatrixMultiply(v, w, d.value(2, 4, 4, 4), xnn.TRANSPOSED))
    v = d.add(xnn.Concatenate2(3, v, d.add(xnn.LeakyReLU(0.1, w, d.value(2, 4, 4, 4))), output_id=d.value(2, 4, 4, 8)))
    v = d.add(xnn.StaticSlice(4, [0, 1, 0, 0], [2, 1, 4, 8], v, d.value(2, 1, 4, 8)))
    v = d.add(xnn.StaticReshape(2, [0, 32], v, d.value(2, 32)))
    rows = d.add(xnn.Convert(v, d.value(2, 32, datatype=Datatype.QDINT8, quantization=xnn.PerTokenDynamicQuant(1))))
    groups = xnn.PerChannelGroupQuant(group_size=32, scale_buffer_idx=d.store(np.full(3, 0x3C00, np.uint16)))
    nibbles = d.constant(np.arange(48, dtype=np.uint8), (3, 32), datatype=Datatype.QBINT4, quantization=groups)
    d.add(xnn.Softmax(d.add(xnn.FullyConnected(rows, nibbles, xnn.NO_VALUE, d.value(2, 3))), y))
    return d
