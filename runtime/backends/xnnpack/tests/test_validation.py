"""A faulty payload gives a result or a clear error."""

import contextlib
import dataclasses
import operator
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from rushlight.runtime.backends.xnnpack.tests.payloads import Delegate, every_table, linear, random
from rushlight.schema import xnnpack as xnn
from rushlight.schema.tests.support import damaged, quick
from rushlight.schema.xnnpack import Datatype

searching = settings(quick, max_examples=int(os.environ.get("RUSHLIGHT_EXAMPLES", 300)))


def node(d):
    return d.graph.nodes[0].kind


def change(find, **fields):
    def apply(d):
        for name, value in fields.items():
            setattr(find(d), name, value)

    return apply


def quantize_filter(datatype, parameters):
    def apply(d):
        d[2].datatype = datatype
        d.graph.values[2].kind = xnn.QuantizedTensorValue(d[2], parameters)

    return apply


# Values 0, 1 and 2 of `linear` are its input, its output and its filter.
FAULTS = {
    "there is no value 9": change(node, input_id=9),
    "reads value 1 before anything writes it": change(node, input_id=1),
    "writes value 0, which already has": change(node, output_id=0),
    "FullyConnected has the unknown flags 4": change(node, flags=4),
    "ArgMaxPooling2d is retired; export the model again": change(
        lambda d: d.graph.nodes[0], kind=xnn.ArgMaxPooling2d()
    ),
    "node 0: it is empty": change(lambda d: d.graph.nodes[0], kind=None),
    "a bound is NaN": change(lambda d: d.graph.nodes[0].bounds, low=np.nan),
    "no node writes argument 1": change(lambda d: d.graph, nodes=[]),
    "two values have the id 0": change(lambda d: d[2], id_out=0),
    "value 0: its flags must be": change(lambda d: d[0], flags=4),
    "argument 2, but the call has no such tensor": change(lambda d: d[0], external_id=2),
    "input 1 comes after an output": change(lambda d: d[0], external_id=1),
    "argument 0 should be float16": change(lambda d: d[0], datatype=Datatype.FP16),
    "number 11, is not one that rushlight reads": change(lambda d: d[2], datatype=Datatype.QPINT8),
    "it is QINT8, but has no scale": change(lambda d: d[2], datatype=Datatype.QINT8),
    "2 sizes for 3 axes": change(lambda d: d[2], num_dims=3),
    "too large": change(lambda d: d[2], dims=[2**32 - 1] * 2),
    "takes 60 bytes, but there are 48": change(lambda d: d[2], dims=[5, 3]),
    "there is no constant 2": change(lambda d: d[2], constant_buffer_idx=2),
    "both a constant and an argument": change(lambda d: d[0], constant_buffer_idx=1),
    "the constant takes 48 bytes from 18446744073709551615 on": change(
        lambda d: d.graph.constant_data[1], offset=2**64 - 1
    ),
    "no data named 'w'": change(lambda d: d.graph.constant_data[1], named_key="w"),
    r"node 0 \(FullyConnected\): expected a weight packed as": change(lambda d: d[2], dims=[3, 4]),
    r"sizes \[2, 2\] does not fit": change(lambda d: d[2], dims=[2, 3]),
    "it needs 4 scales, but has 3": quantize_filter(Datatype.QCINT8, xnn.PerChannelQuant([1, 1, 1])),
    "no axis 2 for the channels": quantize_filter(Datatype.QCINT8, xnn.PerChannelQuant([1] * 4, 2)),
    "whole groups of 0": quantize_filter(Datatype.QBINT4, xnn.PerChannelGroupQuant()),
    "a scale must be positive": quantize_filter(Datatype.QINT8, xnn.PerTensorQuant(0)),
    "parameters do not go with QCINT8": quantize_filter(Datatype.QCINT8, xnn.PerTensorQuant(1)),
    "no backend 'CoreMLBackend'; export the model again": change(lambda d: d, backend_id="CoreMLBackend"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_at_load(message):
    d = linear()
    FAULTS[message](d)
    with pytest.raises(rushlight.LoadError, match=message):
        rushlight.load(d.build())


def test_an_unknown_node_is_named_by_its_number():
    d = linear()
    d.graph.nodes[0].kind = xnn.Cos(0, 1)
    known = d.payload()
    d.graph.nodes[0].kind = xnn.Sin(0, 1)
    [tag] = [at for at, (a, b) in enumerate(zip(known, d.payload(), strict=True)) if a != b]
    with pytest.raises(rushlight.LoadError, match="node type 48 is unknown to this release; export the model again"):
        rushlight.load(d.build(known[:tag] + b"\x30" + known[tag + 1 :]))


@pytest.mark.parametrize("length", [1, 29, 40, -49])
def test_a_short_payload_is_refused(length):
    d = linear()
    with pytest.raises(rushlight.LoadError, match=r"damaged|but there are only"):
        rushlight.load(d.build(d.payload()[:length]))


def test_intermediates_count_towards_the_memory_limit():
    d = Delegate()
    x, y = d.input(1, 1, 1, 1), d.output(1, 1, 1, 1)
    large = d.add(xnn.StaticResizeBilinear2D(2**14, 2**14, x, d.value(1, 1, 1, 1)))
    d.add(xnn.GlobalAvgPooling2d(large, y, xnn.KEEP_DIMS))
    with pytest.raises(rushlight.LoadError, match="memory limit"):
        rushlight.load(d.build(), memory_limit=2**24)


def test_intermediates_share_memory_and_a_timeout_ends_the_run_between_them():
    d = Delegate()
    value, y = d.input(2**20), d.output(2**20)
    for _ in range(5000):
        value = d.add(xnn.Sin(value, d.value(2**20)))
    d.add(xnn.Copy(value, y))
    module = rushlight.load(d.build(), memory_limit=2**25)
    with pytest.raises(rushlight.RunError, match="timeout"):
        module.run("forward", [random(2**20)], timeout=0.05)


def test_sizes_that_a_node_cannot_take_fail_only_that_run():
    module = rushlight.load(every_table().build())
    with pytest.raises(rushlight.RunError, match=r"node 1 \(Conv2d\): an input of \[1, 4, 2, 2\] is too small"):
        module.run("forward", [random(1, 2, 2, 4)])
    assert module.run("forward", [random(1, 6, 5, 4)])[0].sum() == pytest.approx(1)


def gives_a_result_or_an_error(file):
    with contextlib.suppress(rushlight.Error):
        module = rushlight.load(file, threads=1, memory_limit=2**22)
        for sizes in [(2, 6, 6, 4), (1, 5, 6, 4), (0, 6, 6, 4)]:
            module.run("forward", [random(*sizes)], timeout=5)


def numbers_in(table):
    """The place of each int, as a container and a key."""
    keys = range(len(table)) if isinstance(table, list) else [field.name for field in dataclasses.fields(table)]
    for key in keys:
        item = table[key] if isinstance(table, list) else getattr(table, key)
        if isinstance(item, list) or dataclasses.is_dataclass(item):
            yield from numbers_in(item)
        elif isinstance(item, int):
            yield table, key


@searching
@given(data=st.data())
def test_any_numbers_in_the_graph(data):
    d, rng = every_table(), data.draw(st.randoms(use_true_random=True))
    for table, key in rng.sample(list(numbers_in(d.graph)), rng.randint(1, 3)):
        number = rng.randrange(15) if "datatype" in str(key) else rng.choice([*range(9), rng.randrange(33), 2**31 - 1])
        (operator.setitem if isinstance(table, list) else setattr)(table, key, number)
    gives_a_result_or_an_error(d.build())


@searching
@given(payload=damaged(every_table().payload()))
def test_any_bytes_as_the_payload(payload):
    gives_a_result_or_an_error(every_table().build(payload))
