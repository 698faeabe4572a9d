"""JUnit reports: made from the events that Bazel writes and the files that those name, merged, and counted."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .host import DevError, write_if_changed
from .selection import Job


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed" + (f", {self.skipped} skipped" if self.skipped else "")


def count(suites: Iterable[Element]) -> Tally:
    tally = Tally()
    for case in (case for suite in suites for case in suite.iter("testcase")):
        if case.find("failure") is not None or case.find("error") is not None:
            tally.failed += 1
        elif case.find("skipped") is not None or case.get("status") == "notrun":
            tally.skipped += 1
        else:
            tally.passed += 1
    return tally


def _with_counts(element: Element) -> Element:
    tally = count([element])
    total = tally.passed + tally.failed + tally.skipped
    element.attrib |= {"tests": str(total), "failures": str(tally.failed), "skipped": str(tally.skipped)}
    return element


def read_report(path: Path) -> list[Element]:
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise DevError(f"could not read the JUnit report {path}: {error}") from error
    if root.tag not in ("testsuites", "testsuite"):
        raise DevError(f"expected a JUnit report, but {path} holds <{root.tag}>")
    return list(root.iter("testsuite"))


def write_report(path: Path, suites: Iterable[Element]) -> None:
    root = Element("testsuites")
    root.extend(sorted(suites, key=lambda suite: suite.get("name", "")))
    write_if_changed(path, ElementTree.tostring(_with_counts(root), "utf-8", xml_declaration=True))


def suites_from_events(jobs: Iterable[Job], events: Iterable[str]) -> list[Element]:
    """One suite for each job. A job that did not run, or failed with no failing case, gets a case that says so."""
    parsed = map(json.loads, events)
    results = {event["id"]["testResult"]["label"]: event["testResult"] for event in parsed if "testResult" in event}
    suites = []
    for job in jobs:
        result = results.get(job.target, {"status": "NOT BUILT"})
        suite = Element("testsuite", name=str(job))
        for file in result.get("testActionOutput", []):
            if file["name"] == "test.xml":
                parts = read_report(Path(unquote(urlsplit(file["uri"]).path)))
                suite.extend([case for part in parts for case in part.iterfind("testcase")])
        if result.get("status") != "PASSED" and not count([suite]).failed:
            SubElement(SubElement(suite, "testcase", name=str(job)), "failure", message=result.get("status", ""))
        suites.append(_with_counts(suite))
    return suites
