"""Inputs and outputs in files, bundled cases, and mistakes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rushlight
from rushlight.schema.tests.support import damaged, quick
from rushlight.sdk.bundled import Case, bundle, read_bundle

PLANTED, TEXT, CHANGING, BUNDLE, DUMP = (
    Path(os.environ[name]).absolute() for name in ("PLANTED", "TEXT", "CHANGING", "BUNDLE", "DUMP")
)
IDS, MASK = np.array([[7, 8, 9]]), np.array([[1, 1, 0]])
COMMANDS = ["export", "run", "inspect", "size", "profile", "compare", "bench"]


@pytest.mark.parametrize(
    "arrays",
    [
        {"mask": MASK, "ids": IDS},
        {"arr_1": MASK, "arr_0": IDS},
        {"ids": np.asfortranarray(IDS).astype(">i8"), "mask": MASK},
    ],
    ids=["by name", "by position", "another layout"],
)
def test_an_archive_gives_the_same_as_the_module(cli, arrays):
    np.savez_compressed("in.npz", **arrays)
    cli("run", TEXT, "in.npz", "-o", "out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), rushlight.load(TEXT)(ids=IDS, mask=MASK))


def test_npy_files_in_and_out(cli):
    [[image], [expected]] = read_bundle(BUNDLE).cases["forward"][0]
    np.save("an image.npy", image)
    report = cli.json("run", PLANTED, "an image.npy", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5)
    assert report["outputs"][0]["first_values"] == np.load("out.npy")[0, :8].tolist()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
def test_bfloat16_and_changed_inputs(cli, dtype):
    np.savez("in.npz", total=np.float32([1, 2, np.nan]), step=np.array([0.5, 1, 2], dtype))
    report = cli.json("run", CHANGING, "in.npz", "-o", "out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), {"output0": [1, 2, 4], "changed.total": [1.5, 3, np.nan]})
    assert report["outputs"][1]["first_values"] == [1.5, 3, "nan"]


def test_bundled_cases_pass_and_fail(cli):
    assert cli.json("run", BUNDLE)["passed"]
    program, cases = read_bundle(BUNDLE)
    [good] = cases["forward"]
    wrong = Case(good.inputs, [good.expected_outputs[0] * np.float32(1.01)])
    Path("wrong.bpte").write_bytes(bundle(program, {"forward": [good, wrong]}))
    assert (
        cli.error("run", "wrong.bpte") == "1 of 2 outputs are not as expected, starting with forward, case 1, output0"
    )
    cli("run", "wrong.bpte", "--rtol", 0.02)
    assert "forward case 1 output0" in cli.error("run", "wrong.bpte", "--rtol", 0.02, "--max-error", "0.5%")
    Path("empty.bpte").write_bytes(bundle(program, {}))
    assert "no test cases" in cli.error("run", "empty.bpte")


def test_a_bundles_changed_inputs_are_checked(cli):
    total, step = np.float32([1, 2, 3]), np.ones(3, ml_dtypes.bfloat16)
    cases = [Case([total, step], [total + 1, step + step]), Case([total, step], [total, step + step])]
    Path("cases.bpte").write_bytes(bundle(CHANGING, {"forward": cases}))
    assert [row["passed"] for row in cli.json("run", "cases.bpte", status=1)["cases"]] == [True, True, False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", TEXT, "ids.npy"], r"expected 2 inputs \(ids, mask\), got 1"),
        (["run", TEXT, "ids.npy", "real.npy"], "mask.*expected int64, got float64"),
        (["run", TEXT, "misnamed.npz"], "expected the arrays ids, mask .* found mask, tokens"),
        (["run", TEXT, "misnamed.npz", "ids.npy"], "not as both"),
        (["run", TEXT, "ids.npy", "objects.npy"], "cannot read objects.npy"),
        (["run", TEXT, "ids.npy", "notes.txt"], "notes.txt: expected a .npy or .npz file"),
        (["run", TEXT, "ids.npy", "missing.npy"], "cannot read missing.npy: No such file"),
        (["run", TEXT, "ids.npy", "ids.npy", "-o", "out.npy"], "there are 2 outputs"),
        (["run", TEXT, "ids.npy", "ids.npy", "-o", "./ids.npy"], "also uses that file"),
        (["run", TEXT, "--method", "encode"], "no method 'encode': it has 'forward'"),
        (["profile", TEXT, "--html", "nowhere/report.html"], "there is no folder nowhere"),
        (["profile", TEXT, "--from", DUMP], "not from this program"),
        (["profile", TEXT, "--from", "notes.txt"], "not an ETDump"),
        (["inspect", DUMP], "got an ETDump. Read it with: rushlight profile"),
        (["inspect", "notes.txt"], "notes.txt: not a .pte file"),
        (["size", "short.pte"], "short.pte: the file is truncated"),
        (["size", "."], "not a regular file"),
        (["export", "missing.py:build", "-o", "out.pte"], "cannot read missing.py"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_one_line_and_writes_nothing(cli, arguments, message):
    np.save("ids.npy", IDS)
    np.save("real.npy", IDS / 2)
    np.save("objects.npy", np.array([{}]))
    np.savez("misnamed.npz", mask=MASK, tokens=IDS)
    Path("notes.txt").write_text("These are only notes.")
    Path("short.pte").write_bytes(PLANTED.read_bytes()[:100_000])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.search(message, cli.error(*arguments))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sise"], "No such command 'sise'"),
        (["size"], "Missing argument"),
        (["size", TEXT, "--max-size", "12 parsecs"], "such as 12MB"),
        (["bench", TEXT, "--max-latency", "5"], "with its unit"),
        (["bench", TEXT, "--runs", "0"], "--runs"),
        (["run", TEXT, "--max-error", "1e-3"], "only a .bpte file"),
        (["profile", TEXT, "--debug-buffer", "tensors.bin"], "needs --etdump"),
        (["export", "model.py", "-o", "out.pte"], "as in model.py:build"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_the_command_is_one_line(cli, arguments, message):
    assert message in cli.error(*arguments, status=2)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, np.save], ids=lambda save: save.__name__)
@quick
@given(data=st.data())
def test_a_damaged_input_file_runs_or_gives_one_line(cli, save, data):
    with Path("input").open("wb") as file:
        save(file, *[IDS, MASK][: 1 if save is np.save else 2])
    Path("input").write_bytes(data.draw(damaged(Path("input").read_bytes())))
    result = cli("run", TEXT, *["input"] * (2 if save is np.save else 1), status=None)
    assert (result.status, result.err.count("\n")) in [(0, 0), (1, 1)]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    assert f"    rushlight {command} " in cli(command, "--help").out.split("Examples:")[1]
    assert f"  {command} " in cli().out


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["profile", "--help"], {"numpy", "rich", "jinja2"}), (["profile", str(PLANTED), "--runs=1"], {"torch"})],
    ids=["help", "report"],
)
def test_only_what_is_needed_is_imported(arguments, unwanted):
    code = "import sys; from rushlight.sdk.cli import main; assert main() == 0; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, *["-S"] * sys.flags.no_site, "-c", code, *arguments], text=True)
    assert not unwanted & set(output.splitlines()[-1].split())
