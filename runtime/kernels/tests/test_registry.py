"""The table of operators agrees with PyTorch's schemas, with the tests and with the manual."""

import os
import re
from pathlib import Path

import pytest

from rushlight.runtime import _native
from rushlight.runtime.kernels.tests.cases import CASES
from rushlight.runtime.kernels.tests.eager import schema_of
from rushlight.runtime.kernels.tests.table import table

SIGNATURES = {name: signature for name, (signature, _) in _native.operators().items() if name.startswith("aten::")}
TESTED_ELSEWHERE = re.compile(r"aten::(rand|bernoulli|native_dropout|sym_|_assert|_local_scalar|empty)")
LETTERS = {
    "Tensor": "TOM",
    "List[Tensor]": "LW",
    "List[Optional[Tensor]]": "P",
    "List[int]": "DI",
    "List[float]": "F",
    "List[bool]": "B",
    "str": "s",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature_follows_the_schema(name):
    letters = re.findall(r"(\w)(\??)", SIGNATURES[name].rstrip("Vr"))
    for (letter, may_be_none), argument in zip(letters, schema_of(name).arguments, strict=True):
        optional = re.fullmatch(r"Optional\[(.*)\]", str(argument.type))
        assert letter in LETTERS.get(optional[1] if optional else str(argument.type), "n")
        assert may_be_none or not optional
        assert (letter in "OW") == argument.is_out


def test_every_aten_kernel_is_compared_with_eager():
    assert [name for name in SIGNATURES if name not in CASES and not TESTED_ELSEWHERE.match(name)] == []


def test_the_manual_lists_what_there_is():
    assert Path(os.environ["DOCS"], "operators.md").read_text().endswith(table())
