"""What payloads can say but neither exporter's files show, against NumPy."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight
from rushlight.runtime.backends.xnnpack.tests.payloads import Delegate, convolution, linear, random
from rushlight.schema import codec
from rushlight.schema import xnnpack as xnn
from rushlight.schema.xnnpack import Datatype


def assert_near(actual, expected):
    assert_allclose(actual, np.asarray(expected, np.float32), rtol=1e-5, atol=1e-5, strict=True)


def test_a_payload_with_no_header_keeps_its_constants_in_the_graph():
    d, x = linear(), random(2, 3)
    d.graph.constant_data, d.graph.constant_buffer = [], [xnn.Buffer(), xnn.Buffer(bytes(d.constants))]
    [y] = rushlight.load(d.build(codec.encode(d.graph, b"XN00"))).run("forward", [x])
    assert_near(y, np.maximum(x @ random(4, 3).T, 0))


def test_constants_need_no_alignment_and_ids_no_order():
    d, x = linear(), random(2, 3)
    d.constants.insert(0, 0)
    d.graph.constant_data[1].offset = 1
    d.graph.values.reverse()
    assert_near(d.run(x)[0], np.maximum(x @ random(4, 3).T, 0))


def test_reading_a_bias_does_not_bring_back_the_packed_weights_beside_it(tmp_path):
    d, layers, path = Delegate(), 16, tmp_path / "model.pte"
    x, y = d.input(1, 512), d.output(1, 512)
    for layer in range(layers):
        weight, bias = d.constant(np.eye(512, dtype=np.float32)), d.constant(np.ones(512, np.float32))
        x = d.add(xnn.FullyConnected(x, weight, bias, y if layer == layers - 1 else d.value(1, 512)))
    path.write_bytes(d.build())
    module = rushlight.load(path)
    assert_near(module.run("forward", [np.zeros((1, 512), np.float32)])[0], np.full((1, 512), layers))
    resident = re.findall(rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text())
    assert 0 < sum(map(int, resident)) * 1024 < path.stat().st_size / 8


def test_arguments_are_seen_in_their_dim_order():
    d, x = Delegate(), random(2, 3, 4, 5)
    nhwc = (0, 2, 3, 1)
    images, result = d.input(2, 3, 4, 5, order=nhwc), d.output(2, 3, 4, 5, order=nhwc)
    d.add(xnn.Multiply(images, d.constant(np.float32([1, 2, 3])), result))
    assert_near(d.run(x)[0], x * np.float32([1, 2, 3])[:, None, None])


def test_unused_arguments_and_tensors_with_no_axes():
    d = Delegate()
    d.arguments.append(d.builder.value(7))
    d.add(xnn.ELU(0.5, d.input(), d.output()))
    assert_near(d.run(np.float32(-1))[0], 0.5 * np.expm1(-1))


def test_outputs_that_share_their_elements_each_get_them():
    d, x = Delegate(), random(2, 3)
    source, first, second, third, fourth = d.input(2, 3), d.output(2, 3), d.output(6), d.output(1, 3), d.output(2, 3)
    d.add(xnn.Negate(source, first))
    d.add(xnn.StaticReshape(1, [0], first, second))
    d.add(xnn.StaticSlice(2, [1, 0], [1, 3], d.add(xnn.Abs(source, d.value(2, 3))), third))
    d.add(xnn.Copy(source, fourth))
    for actual, expected in zip(d.run(x), [-x, -x.ravel(), abs(x[1:]), x], strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("left", "right"), [((2, 1, 3, 4), (5, 4, 6)), ((1, 2, 3, 4), (1, 2, 4, 6)), ((2, 3, 4), (4, 6))]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_batches_of_matrices_broadcast(left, right, transposed):
    d, a, b = Delegate(), random(*left), random(*right)
    stored = b.mT.copy() if transposed else b
    d.add(xnn.BatchMatrixMultiply(d.input(*left), d.input(*stored.shape), d.output(*(a @ b).shape), int(transposed)))
    assert_near(d.run(a, stored)[0], a @ b)


def test_a_convolution_pads_each_side_by_its_own_amount():
    d, x = Delegate(), random(1, 2, 2, 1)
    images, result = d.input(1, 2, 2, 1), d.output(1, 6, 8, 1)
    one = d.constant(np.ones((1, 1, 1, 1), np.float32))
    d.add(convolution(xnn.Conv2d, images, one, result, (1, 1), 1, 1, padding=(1, 2, 3, 4)))
    assert_near(d.run(x)[0], np.pad(x, [(0, 0), (1, 3), (4, 2), (0, 0)]))


@pytest.mark.parametrize("escapes", [False, True])
@pytest.mark.parametrize("addend", [(2, 4), (1, 4)], ids=["residual", "broadcast"])
def test_fusion_changes_no_result(addend, escapes):
    d, x, other = Delegate(), random(2, 3), random(*addend)
    rows, late, y = d.input(2, 3), d.input(*addend), d.output(2, 4)
    product = d.output(2, 4) if escapes else d.value(2, 4)
    early = d.add(xnn.Negate(late, d.value(*addend)))
    d.add(xnn.FullyConnected(rows, d.constant(random(3, 4)), xnn.NO_VALUE, product, xnn.TRANSPOSED))
    total = d.add(xnn.Add(early, product, d.value(2, 4)))
    d.add(xnn.Multiply(d.add(xnn.Sigmoid(total, d.value(2, 4))), total, y))
    outputs, expected = d.run(x, other), x @ random(3, 4) - other
    assert_near(outputs[0], expected / (1 + np.exp(-expected)))
    if escapes:
        assert_near(outputs[1], x @ random(3, 4))


def test_only_a_cast_rounds_to_float16():
    d, x = Delegate(), random(9)
    source, y = d.input(9), d.output(9)
    d.add(xnn.Convert(d.add(xnn.Convert(source, d.value(9, datatype=Datatype.FP16))), y))
    assert_array_equal(d.run(x)[0], x.astype(np.float16).astype(np.float32))


def test_quantized_arguments_are_their_integers():
    d, x = Delegate(), np.uint8([0, 100, 131, 255])
    before, after = xnn.PerTensorQuant(0.5, 128), xnn.PerTensorQuant(0.25, 10)
    source = d.input(4, dtype="uint8", datatype=Datatype.QUINT8, quantization=before)
    d.add(xnn.Negate(source, d.output(4, dtype="uint8", datatype=Datatype.QUINT8, quantization=after)))
    assert d.run(x)[0].tolist() == [255, 66, 4, 0]


def quantized_filter(d, kind, features, depth):
    """The value, and the real weights that it stands for."""
    rng = np.random.default_rng(0)
    least, most = {"int8": (-127, 127), "int8 to -128": (-128, -120)}.get(kind, (-8, 7))
    whole = rng.integers(least, most + 1, (features, depth))
    scales = rng.uniform(0.01, 0.02, (features, depth // 32 if "groups" in kind else 1))
    scales = scales.astype(ml_dtypes.bfloat16 if kind == "int4 groups" else np.float32)
    real = whole * np.repeat(scales.astype(np.float64), depth // scales.shape[1], 1)
    parameters = xnn.PerChannelQuant(scales.ravel().tolist())
    if "int8" in kind:
        return d.constant(whole.astype(np.int8), datatype=Datatype.QCINT8, quantization=parameters), real
    if kind == "int4 groups":
        parameters = xnn.PerChannelGroupQuant(group_size=32, scale_buffer_idx=d.store(scales))
    elif "groups" in kind:
        parameters = xnn.PerChannelGroupQuant(parameters.scale, group_size=32)
    halves = np.pad(whole + 8, [(0, 0), (0, depth % 2)]).astype(np.uint8)
    datatype = Datatype.QBINT4 if "groups" in kind else Datatype.QCINT4
    pairs = halves[:, ::2] | halves[:, 1::2] << 4
    return d.constant(pairs, whole.shape, datatype=datatype, quantization=parameters), real


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("kind", "depth"),
    [("int8", 37), ("int8 to -128", 37), ("int4", 37), ("int4 groups", 96), ("int4 groups, inline scales", 96)],
)
def test_quantized_products(kind, depth, dynamic):
    d, x, bias = Delegate(), random(5, depth) + 1, random(19)
    source, y = d.input(5, depth), d.output(5, 19)
    if dynamic:
        low, high = np.minimum(x.min(1, keepdims=True), 0), np.maximum(x.max(1, keepdims=True), 0)
        scale = (high - low) / np.float32(255)
        zero_point = np.round(-128 - low / scale)
        rounded = d.value(5, depth, datatype=Datatype.QDINT8, quantization=xnn.PerTokenDynamicQuant(1))
    else:
        scale, zero_point = 1 / 64, -40
        rounded = d.value(5, depth, datatype=Datatype.QINT8, quantization=xnn.PerTensorQuant(scale, zero_point))
    filter_, weights = quantized_filter(d, kind, 19, depth)
    d.add(xnn.FullyConnected(d.add(xnn.Convert(source, rounded)), filter_, d.constant(bias), y), (-50, 2))
    seen = (np.clip(np.round(x / scale) + zero_point, -128, 127) - zero_point) * scale
    assert_allclose(d.run(x)[0], np.clip(seen @ weights.T + bias, -50, 2), atol=1e-4)
