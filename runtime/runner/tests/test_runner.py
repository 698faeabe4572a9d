"""The standalone runner. Under other compilers and processors, this is also how recorded files are run."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rushlight.runtime.tests.programs import doubler, spinner

CORPUS = Path(os.environ["CORPUS"]).resolve()
GOLDEN = Path(os.environ["GOLDEN"]).resolve()
RUNNER = Path(os.environ["RUNNER"]).absolute()
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(CORPUS.glob("*/case.json"))}
PROGRAMS = [path for path in sorted(GOLDEN.glob("*/*.pte")) if path.with_suffix(".npz").exists()]


@pytest.fixture
def run(tmp_path):
    """Takes arrays, programs' bytes and options. Returns the outputs, or the message of a failure."""

    def run(*arguments):
        words = []
        for index, argument in enumerate(arguments):
            path = tmp_path / f"argument {index}.npy"
            if isinstance(argument, np.ndarray):
                np.save(path, argument)
            elif isinstance(argument, bytes):
                path.write_bytes(argument)
            words.append(argument if isinstance(argument, str | Path) else path)
        result = subprocess.run([RUNNER, "-o", tmp_path / "y", *words], capture_output=True, text=True, timeout=120)
        assert result.returncode in (0, 1, 2), result.stderr
        return result.stderr if result.returncode else [np.load(line) for line in result.stdout.splitlines()]

    return run


@pytest.mark.parametrize("name", CASES)
def test_the_corpus_gives_its_recorded_outputs(run, name):
    case, folder = CASES[name], CORPUS / name
    arrays = np.load(folder / "io.npz")
    data = ["--data", folder / "model.ptd"] if (folder / "model.ptd").exists() else []
    for method, facts in case["methods"].items():
        inputs, outputs = (
            [arrays[f"{method}/{i}/{role}{j}"] for i in range(facts["runs"]) for j in range(len(facts[f"{role}puts"]))]
            for role in ["in", "out"]
        )
        results = run(folder / "model.pte", "--method", method, *data, *inputs)
        assert not isinstance(results, str), results
        for got, expected in zip(results, outputs, strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(got, expected, case["rtol"], case["atol"], strict=True)
            else:
                np.testing.assert_array_equal(got.astype(str) if got.dtype.kind == "S" else got, expected, strict=True)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_golden_program_gives_its_recorded_outputs(run, path):
    arrays = np.load(path.with_suffix(".npz"))
    inputs, outputs = ([arrays[name] for name in arrays if name.startswith(role)] for role in ["in", "out"])
    data = ["--data", path.with_suffix(".ptd")] if path.with_suffix(".ptd").exists() else []
    # They are the outputs of a second run.
    results = run(path, *data, *inputs, *inputs)
    assert not isinstance(results, str), results
    for got, expected in zip(results[len(outputs) :], outputs, strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


X = np.arange(6, dtype=np.float32).reshape(2, 3)
DOUBLER = doubler(2, 3).build()


@pytest.mark.parametrize("x", [np.asfortranarray(X), X.astype(">f4")], ids=["fortran", "big-endian"])
def test_any_layout_gives_the_same_result(run, x):
    np.testing.assert_array_equal(run(DOUBLER, x), [2 * X], strict=True)


def npy(header, elements=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + elements


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected a .pte file"),
        ([DOUBLER], "expected 1 input, got 0"),
        ([DOUBLER, "absent.npy"], "absent.npy: No such file"),
        ([DOUBLER, X.T], "expected float32[2, 3], got float32[3, 2]"),
        ([DOUBLER, X.astype("m8[s]")], "no tensor has its dtype, <m8"),
        ([DOUBLER, b"some text that is long enough"], "expected a .npy file"),
        ([DOUBLER, npy("{'descr': '<f4', 'shape': (2, 3)}", b"1234")], "expected 24 bytes of elements, got 4"),
        ([DOUBLER, npy("{'descr': '<f4', 'shape': (-2, x)}")], "shape is damaged"),
        ([DOUBLER, npy("{'descr': '<f4', 'shape': (9999999999, 9999999999)}")], "shape is damaged"),
        ([DOUBLER, b"\x93NUMPY\2\0\xff\xff\xff\xff{}"], "its header is cut short"),
        ([DOUBLER, npy("{'descr'")], "no tensor has its dtype"),
        ([DOUBLER, X, "--method", "predict"], "no method 'predict'"),
        ([DOUBLER, X, "--threads", "two"], "expected a positive whole number, got 'two'"),
        ([DOUBLER, X, "--output", "absent/y"], "cannot write absent/y0.npy: No such file"),
        ([spinner().build(), np.array(False), "--timeout", "0.05"], "timed out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_explained(run, arguments, message):
    assert message in run(*arguments)
