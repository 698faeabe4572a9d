"""The golden programs and ExecuTorch's, with their inputs and results, for tests on other systems."""

import json

import numpy as np

from rushlight.tools.tests.checkout import CHECKOUT

GOLDEN, CORPUS = CHECKOUT / "test_models/golden", CHECKOUT / "test_models/upstream"
PROGRAMS = [path for path in sorted(GOLDEN.glob("*/*.pte")) if path.with_suffix(".npz").exists()]
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(CORPUS.glob("*/case.json"))}


def short(path):
    return f"{path.parent.name}/{path.stem}"


def check_golden(path, run_each):
    """`run_each(method, runs)` gives the outputs for each list of inputs, from one loaded program."""
    arrays = np.load(path.with_suffix(".npz"))
    inputs, expected = ([arrays[name] for name in arrays if name.startswith(role)] for role in ("in", "out"))
    for output, wanted in zip(run_each("forward", [inputs, inputs])[1], expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max(), strict=True)


def check_case(name, run_each):
    case, arrays = CASES[name], np.load(CORPUS / name / "io.npz")

    def values(method, run, role):
        kinds = [facts["kind"] for facts in case["methods"][method][f"{role}puts"]]
        stored = (arrays[f"{method}/{run}/{role}{index}"] for index in range(len(kinds)))
        return [array if kind == "tensor" else array.item() for array, kind in zip(stored, kinds, strict=True)]

    for method, facts in case["methods"].items():
        runs = range(facts["runs"])
        for run, outputs in zip(runs, run_each(method, [values(method, run, "in") for run in runs]), strict=True):
            for got, wanted in zip(outputs, values(method, run, "out"), strict=True):
                if not isinstance(wanted, np.ndarray):
                    assert (got, isinstance(got, bool)) == (wanted, isinstance(wanted, bool))
                elif wanted.dtype.kind == "f":
                    np.testing.assert_allclose(got, wanted, case["rtol"], case["atol"], strict=True)
                else:
                    np.testing.assert_array_equal(got, wanted, strict=True)
