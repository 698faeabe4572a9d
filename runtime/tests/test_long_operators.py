"""A timeout ends single calls that would take hours, on tensors of a few megabytes."""

import os
import signal
import threading

import numpy as np
import pytest

from rushlight import LoadError, RunError, load
from rushlight.runtime.tests.programs import Builder
from rushlight.schema import program as pte

N, HALF = 2**21, 2**20


def line(b, length, channels=2):
    return b.tensor(1, channels, 1, length, order=[0, 2, 3, 1])


def convolution(b, channels=1, groups=1, transposed=False, dtype="float32"):
    x, y = (b.tensor(1, channels, length, dtype=dtype) for length in [N, HALF + 1][:: -1 if transposed else 1])
    weight = b.tensor(channels, channels // groups, HALF, dtype=dtype)
    return b.call("aten::convolution.out", x, weight, None, [1], [0], [1], transposed, [0], groups, y)


def weight_gradient(b, groups):
    x, weight, out = b.tensor(1, 2, N), b.tensor(2, 2 // groups, HALF), b.tensor(2, 2 // groups, HALF)
    options = None, [1], [0], [1], False, [0], groups, pte.BoolList([False, True, False])
    b.call(
        "aten::convolution_backward.out",
        b.tensor(1, 2, HALF + 1),
        x,
        weight,
        *options,
        b.tensor(1, 2, N),
        out,
        b.tensor(2),
    )
    return out


def attention(b):
    query, key, value, out = (b.tensor(1, 1, HALF, 4) for _ in range(4))
    return b.call("rushlight::attention.out", query, key, value, None, False, 1.0, True, False, out)


def one_bag(b):
    table, indices, offsets = b.tensor(1, HALF), b.tensor(HALF, dtype="int64"), b.tensor(1, dtype="int64")
    options = "sum", None, False, -1, False
    return b.call("rushlight::embedding_bag.out", table, indices, offsets, *options, b.tensor(1, HALF))


CALLS = {
    "one embedding bag": one_bag,
    "convolution": convolution,
    "dense convolution": lambda b: convolution(b, channels=2),
    "depthwise convolution": lambda b: convolution(b, channels=2, groups=2),
    "transposed convolution": lambda b: convolution(b, transposed=True),
    "float64 convolution": lambda b: convolution(b, dtype="float64"),
    "weight gradient": lambda b: weight_gradient(b, 1),
    "depthwise weight gradient": lambda b: weight_gradient(b, 2),
    "attention": attention,
    "pooling": lambda b: b.call(
        "aten::avg_pool2d.out", line(b, N), [1, HALF], [1, 1], [0, 0], False, True, None, line(b, HALF + 1)
    ),
    "fused pooling": lambda b: b.call(
        "rushlight::max_pool2d.out", line(b, N), [1, HALF], [1, 1], [0, 0], [1, 1], False, line(b, HALF + 1)
    ),
    "scatter": lambda b: b.call(
        "aten::index_put.out", b.tensor(1, N), [b.tensor(N, dtype="int64")], b.tensor(1), True, b.tensor(1, N)
    ),
    "suppression": lambda b: b.call(
        "torchvision::nms.out", b.tensor(N, 4), b.tensor(N), 0.5, b.tensor(N, dtype="int64", dynamic=True)
    ),
}


def program_of(call):
    """Its other method shows that the module still works."""
    b = Builder()
    b.output(call(b)).begin("twice")
    x = b.input(b.tensor(HALF))
    return b.output(b.add(x, x, b.tensor(HALF))).build()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CALLS)
def test_a_timeout_cuts_an_operator_short(name, threads):
    module = load(program_of(CALLS[name]), threads=threads)
    with pytest.raises(RunError, match="timed out"):
        module.run(timeout=0.05)
    assert (module.run("twice", [np.ones(HALF, np.float32)])[0] == 2).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_so_does_ctrl_c(threads):
    module = load(program_of(attention), threads=threads)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        module.run()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(("rows", "options"), [(2**17, {}), (2**8, {"memory_limit": 2**29})])
def test_an_expanded_view_is_held_to_the_memory_limit(rows, options):
    def total(b):
        view = b.call("aten::expand", b.tensor(1, 1), [rows, HALF], False, b.tensor(rows, HALF, arena=None))
        return b.call("aten::sum.IntList_out", view, [0, 1], False, None, b.tensor())

    with pytest.raises(LoadError, match="the view .* is over the memory limit"):
        load(program_of(total), **options)
