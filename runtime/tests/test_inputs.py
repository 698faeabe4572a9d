"""What callers may pass, and what they are told otherwise."""

import array
import contextlib
import dataclasses
import types

import ml_dtypes
import numpy as np
import pytest

from rushlight import RunError, load
from rushlight.runtime.tests.programs import Builder, doubler, identity
from rushlight.schema import metadata, structure
from rushlight.schema import program as pte
from rushlight.schema.metadata import GuardOp, GuardStep

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def in_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "with gaps": lambda x: np.repeat(x, 2, axis=2)[..., ::2],
    "big-endian": lambda x: x.astype(">f4"),
    "misaligned and read-only": misaligned,
    "a field of records": in_records,
    "a subclass": lambda x: x.view(np.recarray),
    "a list": np.ndarray.tolist,
    "a memoryview": memoryview,
    "dlpack": lambda x: OnlyDLPack(np.asfortranarray(x)),
}


@pytest.mark.parametrize("order", [None, [0, 2, 1]], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(layout, order):
    result = load(doubler(2, 3, 4, order=order).build())(LAYOUTS[layout](X))
    np.testing.assert_array_equal(result, 2 * X, strict=True)
    assert result.flags.c_contiguous and result.flags.writeable and result.flags.owndata


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_input_that_is_returned_is_copied_whole(threads):
    x = np.arange(300_007, dtype=np.float32)
    result = load(identity(*x.shape).build(), threads=threads)(x)
    np.testing.assert_array_equal(result, x, strict=True)
    assert not np.shares_memory(result, x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float64"])
def test_every_element_size_is_copied_through_strides(dtype):
    x = np.broadcast_to(np.arange(3).astype(getattr(ml_dtypes, dtype, dtype))[:, None], (3, 2))
    np.testing.assert_array_equal(load(identity(3, 2, dtype=dtype).build())(x), x, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "forward: expected 1 input, got 0"),
        ([X, X], "expected 1 input, got 2"),
        (X, "expected a list or a mapping of inputs, got ndarray"),
        ([X[0]], r"forward, input 0 \(x\): expected float32\[2, 3, 4\], got float32\[3, 4\]"),
        ([X[:1]], r"expected float32\[2, 3, 4\], got float32\[1, 3, 4\]"),
        ([X.astype(np.float64)], r"expected float32, got float64\[2, 3, 4\]; convert it with .astype\('float32'\)"),
        ([X.view(np.uint32)], "expected float32, got uint32"),
        ([array.array("d", [1])], "expected float32, got float64"),
        ([None], "expected an array, got NoneType"),
        (["text"], "expected an array, got str"),
        ([[[1], [1, 2]]], "inhomogeneous"),
        ([[1e300]], "outside the range of float32"),
        ([[1j]], "expected real numbers"),
        ([np.ma.masked_less(X, 3)], "would lose its mask"),
        ([np.zeros([1] * 17, np.float32)], "more than 16 axes"),
    ],
)
def test_a_wrong_input_is_explained_and_leaves_the_module_usable(inputs, message):
    module = load(doubler(2, 3, 4).build())
    with pytest.raises(RunError, match=message):
        module.run("forward", inputs)
    np.testing.assert_array_equal(module(X), 2 * X)


def test_python_numbers_fill_an_integer_tensor_only_if_they_fit():
    module = load(identity(2, dtype="uint8").build())
    np.testing.assert_array_equal(module([0, 255]), np.uint8([0, 255]), strict=True)
    for numbers, message in [([0, 256], "range"), ([-1, 0], "range"), ([0.5, 1], "whole"), ([2**70, 0], "numbers")]:
        with pytest.raises(RunError, match=message):
            module(numbers)


def test_an_unknown_method_lists_the_others():
    with pytest.raises(RunError, match="there is no method 'predict'; the program has 'forward'"):
        load(doubler(1).build()).run("predict", [])


@pytest.mark.parametrize(
    ("frozen", "same", "other"),
    [
        (2, np.int64(2), 3),
        (0.1, np.float32(0.1), 0.10001),
        (True, np.array(True), False),
        ("a", "a", "b"),
        (None, None, 0),
    ],
)
def test_a_scalar_input_keeps_its_exported_value(frozen, same, other):
    b = Builder()
    module = load(b.output(b.input(frozen)).build())
    assert module(same) == frozen
    with pytest.raises(RunError, match="the value that the model was exported with"):
        module(other)


def test_an_int_with_a_range_may_vary():
    b = Builder()
    n = b.input(4, "n")
    b.record.ranges.append(metadata.SizeRange(0, -1, 2, 8))
    module = load(b.output(b.call("executorch_prim::mul.Scalar", n, n, 0)).build())
    assert [module(2), module(8)] == [4, 64]
    for wrong in [1, 9, 2.5]:
        with pytest.raises(RunError, match=f"expected an int from 2 to 8, got {wrong}"):
            module(wrong)


def test_only_axes_with_a_range_may_vary():
    b = doubler(8, 3, dynamic=True)
    b.record.ranges.append(metadata.SizeRange(0, 0, 2, 8))
    module = load(b.build())
    for rows in [8, 2, 5]:
        assert module(np.ones((rows, 3), np.float32)).tolist() == [[2] * 3] * rows
    for shape in [(1, 3), (9, 3), (4, 2)]:
        with pytest.raises(RunError, match=r"expected float32\[2..8, 3\]"):
            module(np.ones(shape, np.float32))


@pytest.mark.parametrize(
    ("op", "oracle"),
    [
        (GuardOp.ADD, int.__add__),
        (GuardOp.MUL, int.__mul__),
        (GuardOp.FLOOR_DIV, int.__floordiv__),
        (GuardOp.MOD, int.__mod__),
        (GuardOp.MINIMUM, min),
        (GuardOp.MAXIMUM, max),
        (GuardOp.EQ, int.__eq__),
        (GuardOp.NE, int.__ne__),
        (GuardOp.LT, int.__lt__),
        (GuardOp.LE, int.__le__),
        (GuardOp.AND, lambda a, b: bool(a and b)),
        (GuardOp.OR, lambda a, b: bool(a or b)),
    ],
)
def test_guards_compute_as_python_does(op, oracle):
    b = Builder()
    for index, name in enumerate("abc"):
        b.input(0, name)
        b.record.ranges.append(metadata.SizeRange(index, -1, -100, 100))
    x, y, z = (GuardStep(GuardOp.INPUT_VALUE, index) for index in range(3))
    b.record.guards.append(metadata.Guard("f(a, b) == c", [x, y, GuardStep(op), z, GuardStep(GuardOp.EQ)]))
    module = load(b.build())
    for pair in [(7, 2), (-7, 2), (7, -2), (-6, -3), (0, 5), (4, 4)]:
        assert module.run("forward", [*pair, int(oracle(*pair))]) == []
        with pytest.raises(RunError, match=rf"for which f\(a, b\) == c, got a={pair[0]}, b={pair[1]}"):
            module.run("forward", [*pair, oracle(*pair) + 1])


def test_a_guard_relates_the_sizes_of_inputs():
    b = Builder()
    for index, name in enumerate(["ids", "mask"]):
        b.input(b.tensor(8, dynamic=True), name)
        b.record.ranges.append(metadata.SizeRange(index, 0, 1, 8))
    steps = [GuardStep(GuardOp.INPUT_SIZE, 0, 0), GuardStep(GuardOp.INPUT_SIZE, 1, 0), GuardStep(GuardOp.EQ)]
    b.record.guards.append(metadata.Guard("len(ids) == len(mask)", steps))
    module = load(b.build())
    assert module.run("forward", [[1, 2], [3, 4]]) == []
    with pytest.raises(RunError, match=r"got ids=float32\[2\], mask=float32\[1\]"):
        module.run("forward", [[1, 2], [3]])


@pytest.fixture
def changer():
    """x += y, and returns x + x."""
    b = Builder()
    x, y = b.input(b.tensor(3), "x"), b.input(b.tensor(3), "y")
    changed = b.add(x, y, b.tensor(3))
    b.record.changed_inputs.append(0)
    return load(b.output(changed, b.add(changed, changed, b.tensor(3))).build())


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_changed_input_is_changed_in_the_callers_array(changer, dtype):
    whole = np.zeros(6, dtype)
    (result,) = changer.run("forward", [whole[::2], [1, 2, 3]])
    assert (whole.tolist(), result.tolist()) == ([1, 0, 2, 0, 3, 0], [2, 4, 6])


def test_an_input_that_cannot_be_changed_is_refused(changer):
    x = np.ones(3, np.float32)
    for fixed in [[1, 1, 1], misaligned(x)]:
        with pytest.raises(RunError, match="pass a writable array"):
            changer(fixed, x)
    with pytest.raises(RunError, match="input 1 shares its memory"):
        changer(x, x[::-1])
    assert x.tolist() == [1, 1, 1]


def test_a_changed_input_is_refused_exactly_if_numpy_says_that_it_shares_memory():
    b = Builder()
    x, y = b.input(b.tensor(2, 3), "x"), b.input(b.tensor(2, 3), "y")
    b.record.changed_inputs.append(0)
    module = load(b.output(b.add(x, y, b.tensor(2, 3))).build())
    memory, random, refusals = bytearray(1024), np.random.default_rng(0), 0
    for unit in [1, 4] * 1000:
        steps = unit * random.choice([-1, 1], (2, 2)) * random.integers(1, 24, (2, 2))
        views = [np.ndarray((2, 3), np.float32, memory, 400 + unit * random.integers(24), own) for own in steps]
        shared = np.shares_memory(*views)
        with pytest.raises(RunError, match="input 1 shares its memory") if shared else contextlib.nullcontext():
            module(*views)
        refusals += shared
    assert 500 < refusals < 1800


@pytest.fixture
def nested():
    """forward(pair, options, *, mask), where `pair` is two tensors and `options` has the keys a and b."""
    b = Builder()
    leaves = [b.input(b.tensor()) for _ in range(5)]
    b.record.parameter_names += ["pair", "options", "mask"]
    b.nest(([None, None], {"a": None, "b": None}), {"mask": None}, {"first": None, "rest": [None, (None, None, None)]})
    return load(b.output(*leaves).build())


def test_arguments_bind_as_in_python(nested):
    options = dataclasses.make_dataclass("Options", ["a", "b", "unused"])(3, 4, None)
    expected = {"first": 1, "rest": [2, (3, 4, 5)]}
    assert nested((1, 2), {"b": 4, "a": 3}, mask=5) == expected
    assert nested(mask=5, options=types.MappingProxyType({"a": 3, "b": 4}), pair=[1, 2]) == expected
    assert nested([1, 2], options, 5) == expected


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (([1, 2], {"a": 3, "b": 4}), {}, r"expected the arguments \(pair, options, mask\), got \(pair, options\)"),
        (([1, 2], {"a": 3, "b": 4}, 5), {"masc": 5}, "got .*masc"),
        (([1, 2],), {"pair": 1}, "two values for 'pair'"),
        (([1], {"a": 3, "b": 4}, 5), {}, "expected pair to be a sequence of 2, got a sequence of 1"),
        (([1, 2], {"a": 3}, 5), {}, r"the keys \['a', 'b'\], got the keys \['a'\]"),
    ],
)
def test_other_arguments_are_refused(nested, args, kwargs, message):
    with pytest.raises(RunError, match=message):
        nested(*args, **kwargs)


def test_the_compact_syntax_is_read_too():
    b = Builder(record=False)
    leaves = [b.input(b.tensor()) for _ in range(4)]
    b.plan.container_meta_type = pte.ContainerMetadata(
        "T2#3#1(T2#1#2($,D2#1#1(0:$,1:$)),D1#1('k':$))", "D2#1#3('sum':$,'parts':L2#1#2($,T2#1#1($,$)))"
    )
    assert load(b.output(*leaves).build())(1, {0: 2, 1: 3}, k=4) == {"sum": 1, "parts": [2, (3, 4)]}


@pytest.mark.parametrize(
    "text", ["[", "[1]", "[1, 2]", "T1#1(", "D1#1($)", "x", "T1#1(" * 200, "[" * 100_000], ids=lambda text: text[:12]
)
def test_a_damaged_structure_is_an_error(text):
    with pytest.raises(ValueError):
        structure.parse(text)
    b = identity(1)
    b.plan.container_meta_type = pte.ContainerMetadata(text, "$")
    with pytest.raises(RunError, match="damaged"):
        load(b.build())([1])
