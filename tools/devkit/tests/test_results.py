import json

import pytest
from rushlight.tools.devkit.results import count_cases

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
