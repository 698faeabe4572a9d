"""Chooses between Bazel and Buck2, and says what tools/dev needs of either."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from . import bazel, buck2
from .host import DevError, say
from .results import Outcome


class BuildTool(Protocol):
    """A module that drives one tool. Labels are written as //package:name."""

    def find_tests(self, patterns: Sequence[str]) -> dict[str, set[str]]:
        """The test targets that match any of `patterns`, each with its labels."""

    def graph(self) -> dict[str, set[str]]:
        """What each target reads: other targets by their labels, and files by their paths from the root."""

    def build(self, patterns: Sequence[str], settings: Mapping[str, str], options: Sequence[str]) -> int:
        """Builds targets, with `settings` in place of those that the set-up wrote."""

    def build_file(self, target: str) -> Path:
        """Builds a program or an extension, and returns the file to start or to load."""

    def run(self, target: str, *arguments: str) -> int:
        """Builds a program and runs it in the caller's folder, leaving the tool free for other commands."""

    def test(
        self, targets: Sequence[str], arguments: Sequence[str], variables: Mapping[str, str], options: Sequence[str]
    ) -> tuple[dict[str, Outcome], int]:
        """Runs tests with these arguments and variables. Returns the outcomes of those that ran, and the status."""


def has_buck2() -> bool:
    return shutil.which("buck2") is not None


def choose_tool(*, bazel_only: str | None = None, options: Sequence[str] = ()) -> BuildTool:
    """`bazel_only` names what was asked for that Buck2 lacks. `options` are Bazel's, unless the user chose the tool."""
    chosen = os.environ.get("RUSHLIGHT_BUILD_TOOL")
    if chosen and chosen not in ("bazel", "buck2"):
        raise DevError(f"RUSHLIGHT_BUILD_TOOL must be bazel or buck2, not {chosen!r}")
    if chosen == "buck2" and not has_buck2():
        raise DevError("RUSHLIGHT_BUILD_TOOL is buck2, but buck2 is not on the PATH")
    if chosen == "bazel" or not has_buck2():
        return bazel
    if os.environ.get("RUSHLIGHT_REMOTE_CACHE"):
        bazel_only = "RUSHLIGHT_REMOTE_CACHE"
    if options and not chosen:
        bazel_only = options[0]
    if bazel_only:
        say(f"using Bazel, for {bazel_only}")
        return bazel
    return buck2
