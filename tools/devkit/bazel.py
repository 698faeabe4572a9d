"""Runs Bazel on the BUCK files."""

import os
import subprocess
from collections.abc import Sequence
from xml.etree import ElementTree

from .host import ROOT, DevError, output, write_if_changed
from .toolchain import setup

_BIN = ROOT / ".toolchain/bin"


def call(*arguments: str) -> int:
    return subprocess.run([*setup(), *arguments], cwd=ROOT).returncode


def find_tests(patterns: Sequence[str]) -> dict[str, set[str]]:
    """The test targets that match any of `patterns`, each with its labels."""
    expression = "tests({})".format(" + ".join(f'"{pattern}"' for pattern in patterns))
    rules = ElementTree.fromstring(output(*setup(), "query", "--output=xml", expression)).iter("rule")
    return {
        rule.attrib["name"]: {tag.attrib["value"] for tag in rule.iterfind("list[@name='tags']/*")} for rule in rules
    }


def build(target: str) -> None:
    if call("build", "--ui_event_filters=-info", target):
        raise DevError(f"could not build {target}")


def run(target: str, *arguments: str) -> int:
    """Builds a program and runs it in the caller's folder, leaving Bazel free for other commands."""
    package, _, name = target.removeprefix("//").partition(":")
    program = _BIN / package / f"{name}.sh"
    build(target)
    if not program.exists():
        raise DevError(f"expected a program's label, such as //test_models:regenerate, but got {target}")
    return subprocess.run([program, *arguments]).returncode


def working_tree_environment() -> dict[str, str]:
    """Builds the extension, and returns the variables with which Python imports `rushlight` from the checkout."""
    build("//runtime:_native")
    write_if_changed(ROOT / "runtime/_native.so", (_BIN / "runtime/_native.so").read_bytes())
    return {**os.environ, "PYTHONPATH": str(ROOT / "src")}
