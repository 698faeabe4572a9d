"""Every command on every file that ExecuTorch wrote."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.schema.container import pack_data, read_data
from rushlight.schema.flat_tensor import FlatTensor
from rushlight.schema.tests.support import damaged, quick

CORPUS = Path(os.environ["CORPUS"]).absolute()
CASES = sorted(path.parent.name for path in CORPUS.glob("*/model.pte"))


def model(case):
    return CORPUS / case / "model.pte"


def facts(case):
    return json.loads((CORPUS / case / "case.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_inspect(cli, case):
    report, expected = cli.json("inspect", model(case)), facts(case)
    assert (report["runnable"], report["why_not"]) == (True, None)
    methods = {method["name"]: method for method in report["methods"]}
    assert {row["operator"] for m in methods.values() for row in m["operators"]} == set(expected["operators"])
    assert sum(row["calls"] for m in methods.values() for row in m["delegates"]) == len(expected["delegates"])
    for name, method in expected["methods"].items():
        for side in ("inputs", "outputs"):
            assert [row["shape"] for row in methods[name][side]] == [row.get("sizes") for row in method[side]]
    text = cli("inspect", model(case)).out
    assert all(name in text for name in [*methods, *expected["operators"], *expected["delegates"]])


@pytest.mark.parametrize("case", CASES)
def test_size(cli, case):
    report = cli.json("size", model(case))
    assert report["bytes"] == model(case).stat().st_size == sum(row["bytes"] for row in report["kinds"])
    assert report["bytes"] == sum(row["bytes"] + row["padding"] for row in report["segments"])
    assert len({sum(row["bytes"] for row in report[view]) for view in ("modules", "dtypes", "contents")}) == 1
    assert "By segment" in cli("size", model(case)).out


@pytest.mark.parametrize("case", CASES)
def test_run(cli, case):
    expected, arrays = facts(case), np.load(CORPUS / case / "io.npz")
    for name, method in expected["methods"].items():
        np.savez("in.npz", *(arrays[f"{name}/0/in{i}"] for i in range(len(method["inputs"]))))
        cli("run", model(case), "in.npz", "--method", name, "-o", "out.npz")
        outputs = list(np.load("out.npz").values())
        assert len(outputs) == len(method["outputs"])
        for i, output in enumerate(outputs):
            wanted = arrays[f"{name}/0/out{i}"]
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(output, wanted, expected["rtol"], expected["atol"], strict=True)
            else:
                np.testing.assert_array_equal(output, wanted, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_profile_compare_and_bench_with_made_up_inputs(cli, case):
    for name in facts(case)["methods"]:
        options = ["--method", name, "--runs", 2]
        profile = cli.json("profile", model(case), *options, "--html", "report.html", "--etdump", "run.etdp")
        assert profile["runs"] == 2
        recorded = cli.json("profile", model(case), "--method", name, "--from", "run.etdp")
        assert recorded["instructions"] == profile["instructions"]
        comparison = cli.json("compare", model(case), model(case), *options, "--max-error", 0, "--html", "report.html")
        assert (comparison["error"], comparison["first_growth"]) == (0, None)
        assert "p99" in cli("bench", model(case), *options).out


def test_executorchs_dump_and_bundle(cli):
    report = cli.json("profile", model("etdump_mixed"), "--from", CORPUS / "etdump_mixed/run.etdp")
    assert [row["operator"] for row in report["operators"]] == ["XnnpackBackend", "aten::cumsum.out"]
    bundle = CORPUS / "bundled_mlp/model.bpte"
    assert [row["passed"] for row in cli.json("run", bundle)["cases"]] == [True, True]
    assert cli.json("inspect", bundle)["methods"][0]["test_cases"] == 2
    assert cli.json("profile", bundle, "--runs", 1)["inputs_are"] == "bundled"


def test_weights_beside_the_program_are_used_and_mentioned(cli):
    assert "using the weights in" in cli("bench", model("external_constants"), "--runs", 1).err
    Path("alone.pte").write_bytes(model("external_constants").read_bytes())
    assert ".ptd" in cli.json("inspect", "alone.pte")["why_not"]
    cli("size", "alone.pte", "--html", "alone.html")
    assert "rushlight profile --data" in Path("alone.html").read_text()
    assert cli.json("inspect", "alone.pte", "--data", CORPUS / "external_constants/model.ptd")["runnable"]


@pytest.mark.parametrize("case", ["external_constants", "xnn_external"])
def test_size_lists_the_weights_outside_the_file(cli, case):
    stored = read_data(model(case).with_suffix(".ptd")).named_data
    external = cli.json("size", model(case))["external"]
    assert {row["name"]: row["bytes"] for row in external} == {key: len(data) for key, data in stored.items()}


def test_a_page_says_why_a_program_did_not_run_without_its_folder(cli):
    Path("a.pte").write_bytes(model("external_constants").read_bytes())
    Path("a.ptd").write_text("These are only notes.")
    cli("size", Path("a.pte").absolute(), "--html", "report.html")
    page = Path("report.html").read_text()
    assert "The program did not run" in page
    assert Path.cwd().name not in page


def test_weights_in_several_files(cli):
    program, data = model("external_constants"), read_data(model("external_constants").with_suffix(".ptd"))
    entries = data.flat_tensor.named_data
    for path, some in [("a.ptd", entries[:1]), ("b.ptd", entries[1:])]:
        chunks = pack_data(FlatTensor(named_data=some), [[segment] for segment in data.segments])
        Path(path).write_bytes(b"".join(chunks))
    assert not cli.json("inspect", program, "--data=a.ptd")["runnable"]
    assert cli.json("inspect", program, "--data=a.ptd", "--data=b.ptd")["data_files"] == ["a.ptd", "b.ptd"]
    for command in ("profile", "bench"):
        cli(command, program, "--data=a.ptd", "--data=b.ptd", "--runs=1")
    cli("compare", program, program, "--data-b=a.ptd", "--data-b=b.ptd", "--runs=1", "--max-error=0")


def test_a_program_for_another_backend_is_still_described(cli):
    Path("other.pte").write_bytes(model("etdump_mixed").read_bytes().replace(b"XnnpackBackend", b"AnotherBackend"))
    assert "AnotherBackend" in cli.json("inspect", "other.pte")["why_not"]
    assert "AnotherBackend" in cli.error("profile", "other.pte")
    cli("size", "other.pte", "--html", "report.html")
    assert "The program did not run" in Path("report.html").read_text()


@pytest.mark.parametrize("case", ["cond", "etdump_mixed", "train_linear"])
@quick
@given(data=st.data())
def test_a_damaged_program_gives_a_report_or_one_line(cli, case, data):
    Path("damaged.pte").unlink(missing_ok=True)
    Path("damaged.pte").write_bytes(data.draw(damaged(model(case).read_bytes())))
    result = cli(data.draw(st.sampled_from(["inspect", "size"])), "damaged.pte", status=None)
    assert (result.status, bool(result.out), result.err.count("\n")) in [(0, True, 0), (1, False, 1)]
