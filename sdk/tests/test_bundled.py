import contextlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.errors import ExportError, LoadError
from rushlight.schema import bundled_program, codec
from rushlight.schema.tests.support import damaged, quick, tables
from rushlight.sdk.bundled import Case, bundle, read_bundle

CORPUS = Path(os.environ["CORPUS"])
THEIRS = (CORPUS / "bundled_mlp/model.bpte").read_bytes()


def first_case(name):
    method = json.loads((CORPUS / name / "case.json").read_text())["methods"]["forward"]
    with np.load(CORPUS / name / "io.npz") as arrays:
        inputs = [arrays[f"forward/0/in{i}"] for i in range(len(method["inputs"]))]
        outputs = [arrays[f"forward/0/out{i}"] for i in range(len(method["outputs"]))]
    return Case(inputs, outputs)


def test_reads_what_executorch_wrote():
    program, cases = read_bundle(THEIRS)
    assert program == (CORPUS / "bundled_mlp/model.pte").read_bytes()
    assert len(cases["forward"]) == 2
    np.testing.assert_equal(cases["forward"][0], first_case("bundled_mlp"))


def test_a_bundle_outlasts_its_file(tmp_path):
    (tmp_path / "model.bpte").write_bytes(THEIRS)
    program, cases = read_bundle(tmp_path / "model.bpte")
    (tmp_path / "model.bpte").write_bytes(bytes(len(THEIRS)))
    assert program == (CORPUS / "bundled_mlp/model.pte").read_bytes()
    np.testing.assert_equal(cases["forward"][0], first_case("bundled_mlp"))


def test_writes_the_same_tables_as_executorch():
    ours = bundle(*read_bundle(THEIRS))
    decoded = [
        codec.decode(bundled_program.BundledProgram, data, bundled_program.IDENTIFIER) for data in (ours, THEIRS)
    ]
    assert decoded[0] == decoded[1]
    assert ours.index(bytes(decoded[0].program)) % 32 == 0


@pytest.mark.parametrize("name", ["add_scalar_input", "channels_last", "dynamic_shapes", "half", "int_bool"])
def test_round_trip(name):
    case = first_case(name)
    program, cases = read_bundle(bundle(CORPUS / name / "model.pte", {"forward": [case]}))
    assert program == (CORPUS / name / "model.pte").read_bytes()
    for got, expected in zip(cases["forward"][0], case, strict=True):
        for value, wanted in zip(got, expected, strict=True):
            np.testing.assert_array_equal(value, wanted, strict=True)


def test_strides_and_byte_order_do_not_matter():
    program, (inputs, outputs) = CORPUS / "bundled_mlp/model.pte", first_case("bundled_mlp")
    awkward = Case([np.asfortranarray(inputs[0])], [outputs[0].astype(">f4")])
    assert bundle(program, {"forward": [awkward]}) == bundle(program, {"forward": [Case(inputs, outputs)]})


@pytest.mark.parametrize(
    ("method", "inputs", "message"),
    [
        ("backward", [], r"cases for 'backward', and the program's methods are \['forward'\]"),
        ("forward", [], "case 0, inputs: expected 1, got 0"),
        ("forward", [np.zeros((3, 6))], r"input 0: expected float32\[3, 6\], got float64\[3, 6\]"),
        ("forward", [np.zeros((6, 3), np.float32)], r"got float32\[6, 3\]"),
    ],
)
def test_a_case_must_fit_its_method(method, inputs, message):
    with pytest.raises(ExportError, match=message):
        bundle(CORPUS / "bundled_mlp/model.pte", {method: [Case(inputs, [np.zeros((3, 2), np.float32)])]})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (THEIRS[:200], "truncated"),
        ((CORPUS / "mlp/model.pte").read_bytes(), "not a bundled program: it is a .pte program"),
        (codec.encode(bundled_program.BundledProgram(3), bundled_program.IDENTIFIER), "found version 3"),
    ],
    ids=["truncated", "foreign", "newer"],
)
def test_other_files_are_refused(data, message):
    with pytest.raises(LoadError, match=message):
        read_bundle(data)


@quick
@given(
    damaged(THEIRS)
    | st.lists(tables(bundled_program.BundledMethodTestSuite), max_size=2).map(
        lambda suites: codec.encode(bundled_program.BundledProgram(2, suites), bundled_program.IDENTIFIER)
    )
)
def test_any_bundle_gives_arrays_within_it_or_is_refused(data):
    with contextlib.suppress(LoadError):
        for cases in read_bundle(data).cases.values():
            for value in (value for case in cases for side in case for value in side):
                assert np.asarray(value).nbytes <= len(data)
