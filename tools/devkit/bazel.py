"""Runs Bazel on the BUCK files."""

import os
import subprocess

from .host import ROOT, DevError, output, write_if_changed
from .toolchain import setup

BIN = ROOT / ".toolchain/bin"


def call(*arguments: str) -> int:
    return subprocess.run([*setup().bazel, *arguments], cwd=ROOT).returncode


def query(expression: str) -> list[str]:
    return output(*setup().bazel, "query", expression).split()


def build(*targets: str) -> None:
    if call("build", "--ui_event_filters=-info", *targets):
        raise DevError(f"could not build {' '.join(targets)}")


def run(target: str, *arguments: str) -> int:
    """Builds a program and runs it in the caller's folder, leaving Bazel free for other commands."""
    package, _, name = target.removeprefix("//").partition(":")
    build(target)
    return subprocess.run([BIN / package / f"{name}.sh", *arguments]).returncode


def working_tree_environment() -> dict[str, str]:
    """Builds the extension, and returns the variables with which Python imports `rushlight` from the checkout."""
    build("//runtime:_native")
    write_if_changed(ROOT / "runtime/_native.so", (BIN / "runtime/_native.so").read_bytes())
    return {**os.environ, "PYTHONPATH": str(ROOT / "src")}
