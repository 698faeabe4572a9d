"""The operators on plain numbers, against Python's own."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rushlight import RunError
from rushlight.runtime import ops

NUMBERS = st.integers(-9, 9) | st.integers(-(2**26), 2**26) | st.integers(-99, 99).map(lambda n: n / 4)
BINARY = {name: getattr(operator, name) for name in ["add", "sub", "mul", "truediv", "floordiv"]}
BINARY |= {name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]}
BINARY |= {"sym_and": lambda a, b: bool(a and b), "sym_or": lambda a, b: bool(a or b)}
UNARY = {"neg": operator.neg, "sym_not": operator.not_, "sym_float": float, "sym_int": int, "round": round}
UNARY |= {"ceil": math.ceil, "floor": math.floor, "trunc": math.trunc}
quick = settings(max_examples=50, derandomize=True, deadline=None, database=None)


def prim(name, *args):
    return ops.call(f"executorch_prim::{name}" + ("" if "." in name else ".Scalar"), *args)


def assert_same(got, expected):
    assert (got, type(got)) == (expected, type(expected))


@pytest.mark.parametrize("name", BINARY)
@quick
@given(NUMBERS, NUMBERS.filter(bool))
def test_binary(name, a, b):
    assert_same(prim(name, a, b), BINARY[name](a, b))


@pytest.mark.parametrize("name", UNARY)
@quick
@given(NUMBERS)
def test_unary(name, a):
    assert_same(prim(name, a), UNARY[name](a))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("mod", -7, 5), -2),
        (("mod.int", 7, -5), 2),
        (("floordiv.int", -7, 2), -3),
        (("pow", -3, 3), -27),
        (("pow", 2, -1), 0.5),
        (("sym_sqrt", 9), 3.0),
        (("sym_max", 2, -3), 2),
        (("sym_min", 2, 2.5), 2.0),
        (("sym_ite", False, 1, True), True),
    ],
)
def test_the_formats_own_meanings(call, expected):
    assert_same(prim(*call), expected)


@pytest.mark.parametrize("name", ["truediv", "floordiv", "floordiv.int", "mod"])
def test_division_by_zero_is_an_error(name):
    with pytest.raises(RunError, match="division of 3 by zero"):
        prim(name, 3, 0)


def test_infinity_is_no_integer():
    with pytest.raises(RunError, match="cannot become an integer"):
        prim("ceil", math.inf)


@pytest.mark.parametrize("element", [np.bool_(True), np.int8(-3), np.float16(0.5)])
def test_an_element_keeps_its_kind(element):
    assert_same(ops.call("aten::_local_scalar_dense", np.array([element])), element.item())


def test_sizes():
    assert ops.call("aten::sym_size.int", np.zeros((2, 3)), -1) == 3
    assert ops.call("aten::sym_numel", np.zeros((2, 3))) == 6


@pytest.mark.parametrize(("name", "wrap"), [("rushlight::require", bool), ("aten::_assert_async.msg", np.array)])
def test_a_broken_promise_gives_its_message(name, wrap):
    ops.call(name, wrap(True), "kept")
    with pytest.raises(RunError, match="{} was broken"):
        ops.call(name, wrap(False), "{} was broken")
