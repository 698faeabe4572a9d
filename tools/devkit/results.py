"""JUnit reports: made from what each test wrote, merged, and counted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from .host import DevError, write_if_changed

# The name of no variant.
DEFAULT = ""


class Job(NamedTuple):
    variant: str
    target: str

    def __str__(self) -> str:
        return self.target if self.variant == DEFAULT else f"{self.target} --variant={self.variant}"


class Outcome(NamedTuple):
    """How one test target ended: PASSED, FAILED or TIMEOUT, with the cases that it reported."""

    status: str
    cases: list[Element]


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


def read_cases(path: Path) -> list[Element]:
    return [case for suite in read_report(path) for case in suite.iterfind("testcase")]


def write_report(path: Path, suites: Iterable[Element]) -> None:
    root = Element("testsuites")
    root.extend(sorted(suites, key=lambda suite: suite.get("name", "")))
    write_if_changed(path, ElementTree.tostring(_with_counts(root), "utf-8", xml_declaration=True))


def suites_of(jobs: Iterable[Job], outcomes: Mapping[str, Outcome]) -> list[Element]:
    """One suite for each job. A job that did not run, or failed with no failing case, gets a case that says so."""
    suites = []
    for job in jobs:
        status, cases = outcomes.get(job.target, Outcome("NOT BUILT", []))
        suite = Element("testsuite", name=str(job))
        suite.extend(cases)
        if status != "PASSED" and not count([suite]).failed:
            SubElement(SubElement(suite, "testcase", name=str(job)), "failure", message=status)
        suites.append(_with_counts(suite))
    return suites
