"""A file whose fused call has one wrong argument is refused, with the cause."""

import re
from dataclasses import dataclass

import numpy as np
import pytest

import rushlight
from rushlight.runtime.tests.programs import Builder


@dataclass
class Array:
    sizes: tuple
    order: tuple | None = None
    dtype: str = "float32"


def images(*sizes, dtype="float32"):
    return Array(sizes, (0, 2, 3, 1), dtype)


EPILOGUE = {"bias": None, "residual": None, "activation": "relu", "alpha": 0.0, "beta": 0.0}
WINDOWS = {"stride": [1, 1], "padding": [1, 1, 1, 1], "dilation": [1, 1]}
HEADS = Array((1, 4, 5, 8))
SCAN = {"q": Array((1, 3, 2, 5)), "k": Array((1, 3, 2, 5)), "v": Array((1, 3, 4, 6)), "state": Array((1, 4, 5, 6))}
SCAN_RESULTS = {"read": Array((1, 3, 4, 6)), "out": Array((1, 4, 5, 6))}
HALVES = Array((1, 2, 5, 16), dtype="float16")
BYTES = images(1, 4, 6, 6, dtype="uint8")
REQUANTIZATION = {
    "scales": Array((4,)),
    "bias": Array((4,)),
    "residual": None,
    "residual_scales": None,
    **{name: EPILOGUE[name] for name in ("activation", "alpha", "beta")},
    "multipliers": None,
    "offsets": None,
    "rounds": False,
    "taint": None,
    "out": images(1, 4, 6, 6),
}
BYTE_LAYER = {
    "x": BYTES,
    "panels": Array((1, 1, 9, 16, 4), dtype="int8"),
    "features": 4,
    "kernel": [3, 3],
    **WINDOWS,
    "zero_points": Array((4,), dtype="uint8"),
    "weight_sums": Array((4,), dtype="int32"),
    "largest_norm": 0,
    **REQUANTIZATION,
}
CALLS = {
    "byte_conv2d": BYTE_LAYER,
    "byte_depthwise_conv2d": BYTE_LAYER | {"panels": Array((1, 1, 3, 16, 4), dtype="int8")},
    "requantize": {"x": BYTES, "gates": Array((1, 4, 1, 1)), **REQUANTIZATION},
    "linear": {"x": Array((3, 5)), "weight": Array((1, 2, 5, 16)), "features": 20, **EPILOGUE, "out": Array((3, 20))},
    "conv2d": {
        "x": images(1, 4, 6, 6),
        "weight": Array((2, 1, 18, 16)),
        "features": 6,
        "kernel": [3, 3],
        **WINDOWS,
        **EPILOGUE,
        "out": images(1, 6, 6, 6),
    },
    "depthwise_conv2d": {
        "x": images(1, 4, 6, 6),
        "weight": Array((3, 3, 4)),
        **WINDOWS,
        **EPILOGUE,
        "out": images(1, 4, 6, 6),
    },
    "conv_transpose2d": {
        "x": images(1, 4, 3, 3),
        "weight": Array((2, 1, 18, 16)),
        "features": 6,
        "kernel": [3, 3],
        **WINDOWS | {"stride": [2, 2]},
        "output_padding": [1, 1],
        **EPILOGUE,
        "out": images(1, 6, 6, 6),
    },
    "separable_conv2d": {
        "x": images(1, 4, 6, 6),
        "expansion": Array((1, 2, 4, 16)),
        **{f"expansion_{name}": value for name, value in EPILOGUE.items() if name != "residual"},
        "weight": Array((3, 3, 20)),
        "stride": [1, 1],
        "padding": [1, 1, 1, 1],
        **{f"depthwise_{name}": value for name, value in EPILOGUE.items() if name != "residual"},
        "projection": Array((1, 1, 20, 16)),
        "features": 5,
        **EPILOGUE,
        "out": images(1, 5, 6, 6),
    },
    "attention": {
        "q": HEADS,
        "k": HEADS,
        "v": HEADS,
        "mask": None,
        "causal": True,
        "scale": 1.0,
        "safe": True,
        "fills": False,
        "out": HEADS,
    },
    "rotary": {"x": HEADS, "cos": Array((5, 8)), "sin": Array((5, 8)), "out": HEADS},
    "recurrence": {
        "x": Array((3, 2, 160)),
        "weight": Array((10, 2, 6, 16)),
        "cell": "lstm",
        "hidden": Array((2, 2, 6)),
        "memory": Array((2, 2, 20)),
        "bias": None,
        "out": Array((7, 2, 12)),
    },
    "linear_attention": SCAN | {"decay": Array((1, 3, 4, 1)), "beta": Array((1, 3, 4))} | SCAN_RESULTS,
    "selective_scan": SCAN | {"interval": Array((1, 3, 4, 6)), "rate": Array((4, 5, 6))} | SCAN_RESULTS,
    "grouped_linear": {
        "x": Array((4, 5)),
        "panels": Array((2, 1, 5, 16)),
        "features": 3,
        "ends": Array((2,), dtype="int32"),
        "out": Array((4, 3)),
    },
    "quantized_grouped_linear": {
        "x": Array((4, 5)),
        "panels": Array((2, 1, 2, 16, 4), dtype="uint8"),
        "features": 3,
        "ends": Array((2,), dtype="int32"),
        "scales": Array((2, 1, 1, 16)),
        "bits": 8,
        "group": 64,
        "arithmetic": "bounded",
        "out": Array((4, 3)),
    },
    "embedding_bag": {
        "table": Array((4, 5)),
        "indices": Array((6,), dtype="int64"),
        "offsets": Array((2,), dtype="int32"),
        "mode": "sum",
        "weights": Array((6,)),
        "include_last_offset": False,
        "padding_idx": -1,
        "is_gathered": False,
        "out": Array((2, 5)),
    },
    "layer_norm": {"x": Array((3, 5)), "weight": None, "bias": None, "eps": 0.1, "out": Array((3, 5))},
    "gather_runs": {
        "x": Array((2, 6)),
        "starts": Array((2,), dtype="int32"),
        "blocks": 2,
        "sizes": [4, 3],
        "out": Array((4, 3)),
    },
    "spatial_mean": {"x": images(2, 4, 6, 6), "out": images(2, 4, 1, 1)},
}


def run(name, **changes):
    """On tensors that are all zeros."""
    program = Builder()
    args = [
        program.tensor(*value.sizes, dtype=value.dtype, order=value.order) if isinstance(value, Array) else value
        for value in (CALLS[name] | changes).values()
    ]
    program.output(program.call(f"rushlight::{name}.out", *args))
    return rushlight.load(program.build()).run("forward", [])[0]


@pytest.mark.parametrize("name", CALLS)
def test_the_unchanged_call_runs(name):
    np.testing.assert_array_equal(run(name), np.zeros(CALLS[name]["out"].sizes, np.float32), strict=True)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("linear", {"features": 33, "out": Array((3, 33))}, "expected a weight packed as [1, 3, 5, 16]"),
        ("linear", {"features": -1}, "the number of features must be within"),
        ("linear", {"x": Array((3, 5), dtype="float16")}, "the input must be float32"),
        ("linear", {"x": Array((3, 5), (1, 0))}, "the input must be dense in dim order [0, 1]"),
        ("linear", {"bias": Array((19,))}, "the bias needs 20 elements"),
        ("linear", {"weight": Array((1, 2, 5, 16), dtype="int32")}, "must be float32, bfloat16 or float16"),
        ("linear", {"bias": Array((2, 20))}, "the bias must be float32 with 1 dimensions"),
        ("linear", {"weight": HALVES, "bias": Array((1, 20))}, "expected scales and a bias of sizes [2, 20]"),
        ("linear", {"weight": HALVES, "bias": Array((2, 20), (1, 0))}, "the bias must be dense in dim order [0, 1]"),
        ("linear", {"residual": Array((2, 20))}, "expected a residual of sizes [3, 20]"),
        ("linear", {"activation": "swirl"}, "there is no activation called 'swirl'"),
        ("linear", {"activation": "c=mul(a,b)"}, "with 1 operands, step 0 of a program cannot be"),
        ("linear", {"activation": "c=mul(a,b)", "residual": Array((3, 1))}, "or with one number for each channel"),
        ("linear", {"activation": "c=mul(a,b)", "residual": Array((20,))}, "expected a residual of sizes [3, 20]"),
        ("linear", {"out": Array((2, 20))}, "[3, 20]"),
        ("conv2d", {"stride": [0, 1]}, "stride must be within"),
        ("conv2d", {"padding": [1, 1]}, "expected padding as [top, left, bottom, right]"),
        ("conv2d", {"dilation": [1, 2**31 - 1]}, "is too small for a kernel of [3, 3]"),
        ("conv2d", {"kernel": [3, 4]}, "expected a weight packed as [2, 1, 24, 16]"),
        ("conv2d", {"features": 7}, "cannot be split into 2 groups"),
        ("linear", {"residual": Array((3, 20), (1, 0))}, "the residual must have the output's strides"),
        ("conv2d", {"out": Array((1, 6, 6, 6))}, "the output must be dense in dim order [0, 2, 3, 1]"),
        ("depthwise_conv2d", {"weight": Array((3, 3, 5))}, "takes 5 channels"),
        ("conv_transpose2d", {"output_padding": [2, 0]}, "must be less than stride"),
        ("conv_transpose2d", {"kernel": [3, 4]}, "expected a weight packed as [2, 1, 24, 16]"),
        ("conv_transpose2d", {"padding": [9, 0, 0, 0]}, "the size of the output"),
        ("separable_conv2d", {"expansion": None}, "4 channels cannot become 20 without a weight"),
        ("separable_conv2d", {"projection": Array((1, 1, 4, 16))}, "expected a weight packed as [1, 1, 20, 16]"),
        ("separable_conv2d", {"depthwise_bias": Array((4,))}, "the bias needs 20 elements"),
        ("recurrence", {"cell": "loop"}, "there is no recurrent cell called 'loop'"),
        ("recurrence", {"cell": "gru"}, "an LSTM has a memory, and no other cell does"),
        ("recurrence", {"x": Array((3, 2, 80))}, "expected 160 gates at each step"),
        ("recurrence", {"hidden": Array((2, 1, 6))}, "expected a state for 2 directions of 2 sequences"),
        ("recurrence", {"memory": Array((1, 2, 20))}, "expected a state for 2 directions of 2 sequences"),
        ("recurrence", {"hidden": Array((3, 2, 6))}, "the number of directions must be within [1, 2]"),
        ("recurrence", {"weight": Array((8, 2, 6, 16))}, "expected a weight packed as [10, 2, 6, 16]"),
        ("recurrence", {"bias": Array((40,))}, "only a GRU has a bias of its own"),
        ("recurrence", {"out": Array((3, 2, 12))}, "[7, 2, 12]"),
        ("grouped_linear", {"ends": Array((3,), dtype="int32")}, "expected a weight packed as [3, 1, 5, 16]"),
        ("grouped_linear", {"x": Array((4, 5), (1, 0))}, "the input must be dense in dim order [0, 1]"),
        ("quantized_grouped_linear", {"ends": Array((3,), dtype="int32")}, "uint8 of sizes [3, 1, 2, 16, 4]"),
        ("quantized_grouped_linear", {"scales": Array((1, 1, 1, 16))}, "the scales as float32 of sizes [2, 1, 1, 16]"),
        ("quantized_grouped_linear", {"arithmetic": "float"}, "has no arithmetic called 'float'"),
        ("linear_attention", {"q": Array((1, 3, 3, 5))}, "4 heads cannot share 3 heads of keys"),
        ("linear_attention", {"k": Array((1, 2, 2, 5))}, "expected the key of sizes [1, 3, 2, 5]"),
        ("linear_attention", {"state": Array((1, 4, 6, 5))}, "expected the state of sizes [1, 4, 5, 6]"),
        ("linear_attention", {"decay": Array((1, 3, 4, 2))}, "expected the decay of sizes [1, 3, 4, 5]"),
        ("linear_attention", {"beta": Array((1, 3, 2))}, "expected beta of sizes [1, 3, 4]"),
        ("selective_scan", {"q": Array((1, 3, 0, 5))}, "the number and the size of the heads must be within"),
        ("selective_scan", {"interval": Array((1, 3, 4, 6), (0, 2, 1, 3))}, "the interval must be dense"),
        ("selective_scan", {"rate": Array((4, 5, 5))}, "expected the rate of sizes [4, 5, 6]"),
        ("embedding_bag", {"table": Array((0, 5))}, "index 0 is outside a table of 0 rows"),
        ("embedding_bag", {"table": Array((4, 5), (1, 0))}, "the table must be dense in dim order [0, 1]"),
        ("embedding_bag", {"is_gathered": True}, "expected a row for each of 6 indices"),
        ("embedding_bag", {"weights": Array((5,))}, "per_sample_weights needs 6 elements"),
        ("embedding_bag", {"mode": "max"}, "only sums take per_sample_weights"),
        ("embedding_bag", {"mode": "min"}, "mode must be sum, mean or max"),
        ("attention", {"k": Array((1, 3, 5, 8))}, "do not fit together"),
        ("attention", {"v": Array((1, 4, 4, 8))}, "do not fit together"),
        ("attention", {"mask": Array((5, 4))}, "does not broadcast to [1, 4, 5, 5]"),
        ("attention", {"out": Array((1, 4, 5, 8), (0, 1, 3, 2))}, "dim order must end in 3"),
        ("rotary", {"sin": Array((4, 8))}, "does not broadcast to [1, 4, 5, 8]"),
        ("rotary", {"x": Array((1, 4, 5, 7)), "out": Array((1, 4, 5, 7))}, "a head must have an even size"),
        ("byte_conv2d", {"x": images(1, 4, 6, 6)}, "the input must be uint8"),
        ("byte_conv2d", {"kernel": [3, 4]}, "expected the panels as int8 of sizes [1, 1, 12, 16, 4]"),
        ("byte_conv2d", {"zero_points": Array((3,), dtype="uint8")}, "the zero points as uint8 of sizes [4]"),
        ("byte_conv2d", {"residual": BYTES}, "a residual and its scales go together"),
        ("byte_conv2d", {"rounds": True, "taint": Array((1, 1, 1, 1))}, "only a result of floats can show a taint"),
        ("byte_depthwise_conv2d", {"features": 2}, "expected the weights' sums as int32 of sizes [2]"),
        ("requantize", {"gates": Array((2, 4, 1, 1))}, "expected gates of sizes [1, 4, 1, 1]"),
        ("requantize", {"taint": Array((0, 1, 1, 1))}, "expected a taint of sizes [1, 1, 1, 1]"),
        ("gather_runs", {"x": Array((2, 2))}, "a run of 3 from 0 is outside a block of 2 elements"),
        ("gather_runs", {"blocks": 0}, "cannot be split into 0 blocks"),
        ("gather_runs", {"starts": Array((4,), dtype="int32")}, "a block of 6 elements cannot be split into 4 runs"),
        ("gather_runs", {"starts": Array((2,), dtype="int64")}, "expected the starts as int32"),
        ("layer_norm", {"weight": Array((4,))}, "the weight needs 5 elements"),
        ("layer_norm", {"weight": Array((2, 5))}, "expected the weight of sizes [3, 5]"),
        ("layer_norm", {"bias": Array((1, 4))}, "expected the bias of sizes [1, 5]"),
        ("layer_norm", {"bias": Array((3, 1, 5))}, "the bias must be float32 with 2 dimensions"),
        ("spatial_mean", {"x": images(2, 4, 0, 6)}, "must be within"),
    ],
)
def test_a_wrong_argument_is_named(name, changes, message):
    with pytest.raises(rushlight.Error, match=re.escape(message)):
        run(name, **changes)


def doubled_into(view, *args):
    """Of a 2×6 tensor, which is returned."""
    program = Builder()
    whole, ones = program.tensor(2, 6), program.constant(np.ones((2, 3), np.float32))
    column = program.call("aten::slice.Tensor", whole, 1, 0, 1, 1, program.tensor(2, 1, arena=None))
    source = column if view == "aten::expand" else whole
    program.add(ones, ones, program.call(view, source, *args, program.tensor(2, 3, arena=None)))
    return rushlight.load(program.output(whole).build()).run("forward", [])[0]


def test_an_output_may_be_a_view_unless_that_repeats_elements():
    assert doubled_into("aten::slice.Tensor", 1, 1, 4, 1).tolist() == [[0, 2, 2, 2, 0, 0]] * 2
    with pytest.raises(rushlight.LoadError, match="does not fit the tensor planned for it"):
        doubled_into("aten::expand", [2, 3], False)
