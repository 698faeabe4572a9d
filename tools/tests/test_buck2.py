"""Runs Buck2 in a fresh clone, and holds it to what Bazel does there."""

import json
import os
import platform
import re
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest

from rushlight.tools.tests.checkout import attempt, run

# C++ that reads exported fixtures, C++ that reads nothing, and Python that reads committed files.
SAMPLE = ["//runtime/loader/...", "//runtime/core/...", "//schema/tests:container_test"]


@pytest.fixture(scope="module")
def clone(new_clone):
    folder = new_clone()
    run(folder / "tools/dev", "setup")
    return folder


def dev(clone, tool, *arguments):
    return run(clone / "tools/dev", *arguments, RUSHLIGHT_BUILD_TOOL=tool, RUSHLIGHT_REMOTE_CACHE="")


def buck2(clone, *arguments):
    return run("buck2", *arguments, cwd=clone)


def last_ran(clone, reason):
    """What the last command ran for this reason, by target."""
    commands = map(json.loads, buck2(clone, "log", "what-ran", "--format=json").splitlines())
    return {command["identity"].split()[0] for command in commands if command["reason"] == reason}


@contextmanager
def edited(file, old, new):
    before = file.read_text()
    assert old in before
    file.write_text(before.replace(old, new, 1))
    try:
        yield
    finally:
        file.write_text(before)


def cases_in(report):
    suites = ElementTree.parse(report).iter("testsuite")
    return {suite.get("name"): [(case.get("classname"), case.get("name")) for case in suite] for suite in suites}


def test_a_pattern_holds_just_the_quick_tier(clone):
    configured = buck2(clone, "cquery", "kind('_test$', //...)")
    assert sorted(re.findall(r"^root(\S+)", configured, re.MULTILINE)) == dev(clone, "bazel", "test", "--list").split()


def test_nothing_is_built_in_two_configurations(clone):
    configured = buck2(clone, "cquery", "deps(kind('_test$', //...))")
    assert len(set(re.findall(r"^root//\S+ (.*)", configured, re.MULTILINE))) == 1


def test_slow_tests_are_neither_built_nor_run(clone):
    buck2(clone, "test", "//examples/...", "//tools/devkit/...")
    assert last_ran(clone, "build") == set()
    assert last_ran(clone, "test.run") == {"devkit_test"}


@pytest.mark.parametrize("file", ["exir/ir/graph.py", "schema/xnnpack.fbs", "sdk/etdump/BUCK", "README.md"])
def test_both_tools_choose_the_same_affected_tests(clone, file):
    with edited(clone / file, "\n", "\n\n"):
        ours, theirs = (dev(clone, tool, "test", "--list", "--affected=HEAD") for tool in ("buck2", "bazel"))
    assert ours and ours == theirs


def test_shards_report_the_cases_that_bazel_does(clone, tmp_path):
    shards = [tmp_path / "1.xml", tmp_path / "2.xml"]
    for number, report in enumerate(shards, 1):
        dev(clone, "buck2", "test", *SAMPLE, f"--shard={number}/2", "--junit", report)
    dev(clone, "buck2", "merge", *shards, "--junit", tmp_path / "buck2.xml")
    dev(clone, "bazel", "test", *SAMPLE, "--junit", tmp_path / "bazel.xml")
    assert cases_in(tmp_path / "buck2.xml") == cases_in(tmp_path / "bazel.xml")


@pytest.mark.parametrize(
    ("target", "file", "old", "new"),
    [
        ("//tools/tests:build_test", "tools/tests/test_ci.py", "    assert ", "    assert False and "),
        ("//runtime/core/tests:core_test", "runtime/core/tests/core_test.cpp", "EXPECT_EQ", "EXPECT_NE"),
        ("//runtime/core/tests:core_test", "runtime/core/tests/core_test.cpp", "#include", "#error"),
    ],
    ids=["pytest", "gtest", "compiler"],
)
def test_a_failure_fails_the_command(clone, target, file, old, new):
    with edited(clone / file, old, new):
        assert attempt("buck2", "test", target, cwd=clone).returncode != 0
        result = attempt(clone / "tools/dev", "test", target, RUSHLIGHT_BUILD_TOOL="buck2")
    assert result.returncode == 1
    assert re.fullmatch(r"tests: \d+ passed, [1-9]\d* failed\n", result.stdout)


def test_a_second_run_builds_nothing_even_with_a_new_daemon(clone):
    buck2(clone, "test", *SAMPLE)
    buck2(clone, "kill")
    buck2(clone, "test", *SAMPLE)
    assert last_ran(clone, "test.run") and not last_ran(clone, "build")


def test_a_change_to_a_model_rebuilds_only_the_fixtures(clone):
    buck2(clone, "test", *SAMPLE)
    with edited(clone / "test_models/models.py", "torch.full((2, 2), 3.0)", "torch.full((2, 2), 4.0)"):
        attempt("buck2", "test", *SAMPLE, cwd=clone)
    assert last_ran(clone, "build") == {"root//test_models:exported_programs"}


def test_fixtures_have_the_bytes_that_bazel_gave_them(clone, tmp_path):
    def contents(folder):
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    buck2(clone, "run", "//test_models:regenerate", "--", os.path.relpath(tmp_path / "by buck2", clone))
    dev(clone, "bazel", "regenerate", tmp_path / "by bazel")
    assert "ModuleSimpleTrain.pte" in contents(tmp_path / "by buck2")
    assert contents(tmp_path / "by buck2") == contents(tmp_path / "by bazel")


def test_a_selective_build_runs_its_program_and_refuses_another(clone, tmp_path):
    linear, index = os.environ["ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH"], os.environ["ET_MODULE_INDEX_PATH"]
    one_target = ["--simd=SSE2"] if platform.machine() == "x86_64" else []
    _, path = dev(clone, "buck2", "build", "--program", linear, *one_target, "//runtime/runner:runner").split()

    np.save(tmp_path / "x.npy", np.ones((2, 2), np.float32))
    run(clone / path, linear, "x.npy", cwd=tmp_path)
    assert np.load(tmp_path / "out0.npy").tolist() == [[5, 5], [5, 5]]
    assert "aten::index.Tensor_out" in attempt(clone / path, index).stderr
