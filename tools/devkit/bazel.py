"""Runs Bazel on the BUCK files. build_tool.BuildTool describes the functions that Buck2's driver has too."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from .host import ROOT, DevError, output
from .results import Outcome, read_cases
from .toolchain import setup


def call(*arguments: str) -> int:
    return subprocess.run([*setup(), *arguments], cwd=ROOT).returncode


def _query(expression: str) -> ElementTree.Element:
    return ElementTree.fromstring(output(*setup(), "query", "--output=xml", expression))


def _names(elements: Iterable[ElementTree.Element]) -> set[str]:
    return {element.attrib["name"] for element in elements}


def find_tests(patterns: Sequence[str]) -> dict[str, set[str]]:
    union = " + ".join(f'"{pattern}"' for pattern in patterns)
    return {
        rule.attrib["name"]: {tag.attrib["value"] for tag in rule.iterfind("list[@name='tags']/*")}
        for rule in _query(f"tests({union})").iter("rule")
    }


def graph() -> dict[str, set[str]]:
    targets = _query("//...:*")
    paths = {label: label.replace(":", "/", 1).lstrip("/") for label in _names(targets.iter("source-file"))}
    outputs = {file.attrib["name"]: {file.attrib["generating-rule"]} for file in targets.iter("generated-file")}
    return outputs | {
        rule.attrib["name"]: {paths.get(label, label) for label in _names(rule.iter("rule-input"))}
        for rule in targets.iter("rule")
    }


def defines(settings: Mapping[str, str]) -> list[str]:
    return [f"--define={key}={value}" for key, value in settings.items()]


def build(patterns: Sequence[str], settings: Mapping[str, str], options: Sequence[str]) -> int:
    return call("build", *defines(settings), *options, *patterns)


def build_file(target: str) -> Path:
    if call("build", "--ui_event_filters=-info", target):
        raise DevError(f"could not build {target}")
    stem = ROOT / ".toolchain/bin" / target.replace(":", "/").lstrip("/")
    for file in (Path(f"{stem}.sh"), Path(f"{stem}.so")):
        if file.exists():
            return file.resolve()
    raise DevError(f"expected a program's label, such as //test_models:regenerate, but got {target}")


def run(target: str, *arguments: str) -> int:
    return subprocess.run([build_file(target), *arguments]).returncode


def test(
    targets: Sequence[str], arguments: Sequence[str], variables: Mapping[str, str], options: Sequence[str]
) -> tuple[dict[str, Outcome], int]:
    for_tests = [f"--test_env={name}={value}" for name, value in variables.items()]
    for_tests += [f"--test_arg={argument}" for argument in arguments]
    with tempfile.NamedTemporaryFile("r") as events:
        # With a remote cache the events would otherwise name the reports by their addresses there.
        reporting = [f"--build_event_json_file={events.name}", "--nobuild_event_json_file_path_conversion"]
        status = call("test", *reporting, *for_tests, *options, *targets)
        return outcomes(events), status


def outcomes(events: Iterable[str]) -> dict[str, Outcome]:
    """Reads Bazel's events, one JSON object to a line, and the reports that they name."""
    found = {}
    for event in map(json.loads, events):
        if result := event.get("testResult"):
            reports = [file["uri"] for file in result.get("testActionOutput", []) if file["name"] == "test.xml"]
            cases = [case for uri in reports for case in read_cases(Path(unquote(urlsplit(uri).path)))]
            found[event["id"]["testResult"]["label"]] = Outcome(result.get("status", ""), cases)
    return found
