"""Counts test cases, from the events that Bazel writes and the JUnit files that they name."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed" + (f", {self.skipped} skipped" if self.skipped else "")

    def add_junit(self, path: str) -> None:
        for case in ElementTree.parse(path).iter("testcase"):
            if case.find("failure") is not None or case.find("error") is not None:
                self.failed += 1
            elif case.find("skipped") is not None or case.get("status") == "notrun":
                self.skipped += 1
            else:
                self.passed += 1


def count_cases(targets: Iterable[str], events: Iterable[str]) -> Tally:
    """A target that did not run, or failed with no failing case (a crash at exit, say), counts as one failure."""
    tally = Tally()
    not_run = set(targets)
    for event in map(json.loads, events):
        if result := event.get("testResult"):
            not_run.discard(event["id"]["testResult"]["label"])
            failed_before = tally.failed
            for file in result.get("testActionOutput", []):
                if file["name"] == "test.xml":
                    tally.add_junit(unquote(urlsplit(file["uri"]).path))
            if result.get("status") != "PASSED":
                tally.failed = max(tally.failed, failed_before + 1)
    tally.failed += len(not_run)
    return tally
