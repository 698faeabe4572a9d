"""Runs the files that ExecuTorch wrote."""

import json
import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import rushlight

CORPUS = Path(os.environ["CORPUS"])
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(CORPUS.glob("*/case.json"))}


def load(name, **options):
    data = CORPUS / name / "model.ptd"
    return rushlight.load(CORPUS / name / "model.pte", data=data if data.exists() else None, **options)


def recorded(name, method, run, role):
    arrays = np.load(CORPUS / name / "io.npz")
    count = len(CASES[name]["methods"][method][f"{role}puts"])
    return [arrays[f"{method}/{run}/{role}{i}"] for i in range(count)]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_gives_the_recorded_outputs(name, threads):
    case, module = CASES[name], load(name, threads=threads)
    assert set(module.methods) == set(case["methods"])
    for method, facts in case["methods"].items():
        for run in range(facts["runs"]):
            outputs = module.run(method, recorded(name, method, run, "in"))
            for got, expected, kind in zip(outputs, recorded(name, method, run, "out"), facts["outputs"], strict=True):
                if kind["kind"] != "tensor":
                    assert (type(got), got) == (type(expected.item()), expected.item())
                elif expected.dtype.kind == "f":
                    np.testing.assert_allclose(got, expected, case["rtol"], case["atol"], strict=True)
                else:
                    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if "forward" in CASES[name]["methods"]])
def test_only_a_file_with_state_minds_a_run_that_ends_early(name):
    module, seen = load(name), []
    module._run_traced("forward", recorded(name, "forward", 0, "in"), lambda index, _: seen.append(index))
    with pytest.raises(IndexError):
        module._run_traced("forward", recorded(name, "forward", 0, "in"), lambda *_: (seen.pop(), seen[-1]))
    with pytest.raises(rushlight.RunError, match="half written") if name.startswith("state") else nullcontext():
        module.run("forward", recorded(name, "forward", 0, "in"))


def test_a_changed_input_is_changed_for_the_caller_and_listed_only_by_run():
    changed, result = recorded("input_mutation", "forward", 0, "out")
    inputs = recorded("input_mutation", "forward", 0, "in")
    np.testing.assert_allclose(load("input_mutation")(*inputs), result, rtol=1e-6)
    np.testing.assert_allclose(inputs[0], changed, rtol=1e-6)


def test_a_changed_input_must_be_writable_and_apart():
    x, y = recorded("input_mutation", "forward", 0, "in")
    for inputs, words in [((x, x), "shares its memory"), ((np.broadcast_to(x, x.shape), y), "writable")]:
        with pytest.raises(rushlight.RunError, match=words):
            load("input_mutation")(*inputs)


def test_a_program_without_its_weights_says_where_they_go():
    with pytest.raises(rushlight.LoadError, match=r"separate \.ptd file; pass that file as `data`"):
        rushlight.load(CORPUS / "external_constants/model.pte")


def test_sizes_past_the_bound_are_refused():
    with pytest.raises(rushlight.RunError, match=r"expected float32\[0..3, 0..4\], got float32\[4, 4\]"):
        load("unplanned_io")(np.zeros((4, 4), np.float32))
