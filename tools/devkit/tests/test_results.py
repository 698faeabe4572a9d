import json

import pytest

from rushlight.tools.devkit import bazel
from rushlight.tools.devkit.host import DevError
from rushlight.tools.devkit.results import Job, count, read_report, suites_of, write_report

PASSED = "<testcase/>"
FAILED = "<testcase><failure/><failure/></testcase>"
BROKEN = "<testcase><error/></testcase>"
SKIPPED = '<testcase><skipped/></testcase><testcase status="notrun"/>'


@pytest.fixture
def event(tmp_path):
    def make(label, status, cases):
        path = tmp_path / f"{label} with spaces.xml"
        path.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
        files = [{"name": "test.log", "uri": "file:///missing"}, {"name": "test.xml", "uri": path.as_uri()}]
        result = {"status": status, "testActionOutput": files}
        return json.dumps({"id": {"testResult": {"label": label}}, "testResult": result})

    return make


def suites(targets, events):
    return suites_of([Job("", target) for target in targets], bazel.outcomes(events))


def count_cases(targets, events):
    return count(suites(targets, events))


def test_cases_are_summed_over_targets(event):
    events = [
        '{"id": {"started": {}}}',
        event("a", "PASSED", 3 * PASSED),
        event("b", "FAILED", PASSED + FAILED + BROKEN),
    ]
    assert str(count_cases(["a", "b"], events)) == "4 passed, 2 failed"


def test_skipped_cases_are_not_passes(event):
    assert str(count_cases(["a"], [event("a", "PASSED", PASSED + SKIPPED)])) == "1 passed, 0 failed, 2 skipped"


def test_a_target_that_did_not_build_is_a_failure(event):
    assert str(count_cases(["a", "b"], [event("a", "PASSED", PASSED)])) == "1 passed, 1 failed"


@pytest.mark.parametrize("status", ["FAILED", "TIMEOUT"])
def test_a_target_that_failed_after_its_cases_passed_is_a_failure(event, status):
    assert (
        str(count_cases(["a", "b"], [event("a", "FAILED", FAILED), event("b", status, PASSED)])) == "1 passed, 2 failed"
    )


def test_a_merged_report_keeps_every_case_and_every_target_that_did_not_build(event, tmp_path):
    write_report(tmp_path / "1.xml", suites(["a", "c"], [event("a", "PASSED", 2 * PASSED)]))
    write_report(tmp_path / "2.xml", suites(["b"], [event("b", "FAILED", FAILED + SKIPPED)]))
    write_report(tmp_path / "all.xml", read_report(tmp_path / "1.xml") + read_report(tmp_path / "2.xml"))
    merged = read_report(tmp_path / "all.xml")
    assert [(suite.get("name"), suite.get("tests")) for suite in merged] == [("a", "2"), ("b", "3"), ("c", "1")]
    assert str(count(merged)) == "2 passed, 2 failed, 2 skipped"


@pytest.mark.parametrize("text", ["", "<testsuites><testsuite>", "<html/>"])
def test_a_damaged_report_is_not_taken_for_an_empty_one(tmp_path, text):
    (tmp_path / "shard.xml").write_text(text)
    with pytest.raises(DevError, match="shard.xml"):
        read_report(tmp_path / "shard.xml")
