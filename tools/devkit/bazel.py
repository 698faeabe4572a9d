"""Runs Bazel on the BUCK files."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from .host import ROOT, DevError, output, write_if_changed
from .imports import IMPORT_ROOT, write_import_tree
from .toolchain import setup

_BIN = ROOT / ".toolchain/bin"


def call(*arguments: str) -> int:
    return subprocess.run([*setup(), *arguments], cwd=ROOT).returncode


def package_of(file: Path) -> Path:
    """The folder of the nearest BUCK file. Both paths are relative to the root."""
    return next(folder for folder in file.parents if (ROOT / folder / "BUCK").exists())


def union(patterns: Iterable[str]) -> str:
    return " + ".join(f'"{pattern}"' for pattern in sorted(patterns))


def query(expression: str, *options: str) -> str:
    return output(*setup(), "query", *options, expression)


def find_tests(patterns: Sequence[str]) -> dict[str, set[str]]:
    """The test targets that match any of `patterns`, each with its labels."""
    rules = ElementTree.fromstring(query(f"tests({union(patterns)})", "--output=xml")).iter("rule")
    return {
        rule.attrib["name"]: {tag.attrib["value"] for tag in rule.iterfind("list[@name='tags']/*")} for rule in rules
    }


def build(target: str) -> None:
    if call("build", "--ui_event_filters=-info", target):
        raise DevError(f"could not build {target}")


def program(target: str) -> Path:
    """Builds a program, and returns the script that starts it."""
    package, _, name = target.removeprefix("//").partition(":")
    script = _BIN / package / f"{name}.sh"
    build(target)
    if not script.exists():
        raise DevError(f"expected a program's label, such as //test_models:regenerate, but got {target}")
    return script.resolve()


def run(target: str, *arguments: str) -> int:
    """Runs a program in the caller's folder, leaving Bazel free for other commands."""
    return subprocess.run([program(target), *arguments]).returncode


def working_tree_environment() -> dict[str, str]:
    """Builds the extension, and returns the variables with which Python imports `rushlight` from the checkout."""
    build("//runtime/bindings/python:_native")
    extension = "runtime/bindings/python/_native.so"
    write_if_changed(ROOT / extension, (_BIN / extension).read_bytes())
    write_import_tree()
    return {**os.environ, "PYTHONPATH": str(IMPORT_ROOT)}
