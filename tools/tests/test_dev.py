"""Runs tools/dev in a fresh clone, on the real build graph."""

import pytest

from rushlight.tools.tests.checkout import run


@pytest.fixture(scope="module")
def clone(new_clone):
    return new_clone()


def listed(clone, *options):
    return run(clone / "tools/dev", "test", "--list", *options).splitlines()


def affected_by(clone, file):
    with (clone / file).open("a") as stream:
        stream.write("\n")
    try:
        return listed(clone, "--affected", "HEAD")
    finally:
        run("git", "checkout", file, cwd=clone)


def packages_of(targets):
    return {target.partition(":")[0] for target in targets}


@pytest.mark.parametrize("tier", [[], ["--slow"]])
def test_shards_cover_each_target_once(clone, tier):
    shards = [listed(clone, *tier, "--shard", f"{number}/3") for number in (1, 2, 3)]
    assert all(shards)
    assert sorted(target for shard in shards for target in shard) == sorted(listed(clone, *tier))


def test_a_change_that_no_target_reads_affects_only_what_reads_the_whole_checkout(clone):
    assert listed(clone, "--affected", "HEAD") == []
    assert affected_by(clone, "LICENSE") == ["//tools/tests:rules_test"]


def test_a_change_to_the_exporter_reaches_cxx_tests_through_their_fixtures(clone):
    packages = packages_of(affected_by(clone, "exir/ir/graph.py"))
    assert "//runtime/loader/tests" in packages
    assert not {"//runtime/compute/tests", "//schema/tests"} & packages


def test_the_fixtures_depend_on_no_cxx(clone):
    query = 'filter("^//runtime", deps(//test_models:regenerate))'
    assert run(clone / "tools/dev", "bazel", "query", query) == ""


def test_a_change_to_the_rules_affects_everything(clone):
    assert affected_by(clone, "tools/rules/flags.json") == listed(clone)


def test_the_reports_of_shards_merge_into_that_of_the_whole(clone, tmp_path):
    dev, reports = clone / "tools/dev", [tmp_path / "1.xml", tmp_path / "2.xml"]
    patterns = ["//tools/devkit/...", "//tools/tests:build_test"]
    for number, report in enumerate(reports, 1):
        run(dev, "test", *patterns, "--shard", f"{number}/2", "--junit", report)
    run(dev, "merge", *reports, "--junit", tmp_path / "merged.xml")
    run(dev, "test", *patterns, "--junit", tmp_path / "whole.xml")
    assert (tmp_path / "merged.xml").read_text() == (tmp_path / "whole.xml").read_text()


def test_regenerate_writes_the_same_files_twice(clone, tmp_path):
    def contents(name):
        run(clone / "tools/dev", "regenerate", name, cwd=tmp_path)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    first = contents("a folder")
    assert "ModuleSimpleTrain.pte" in first
    assert contents("another") == first


def test_the_demo_agrees_with_pytorch(clone):
    assert "difference from PyTorch" in run(clone / "tools/dev", "demo")
