"""Finds the tests that a change can reach, from git's list of changed files and the build graph."""

from collections.abc import Collection, Iterable
from pathlib import Path

from . import bazel
from .host import ROOT, output

# What these hold reaches every action, without being an input of any target.
_BUILD_SETTINGS = (
    ".bazelignore",
    ".bazelrc",
    "WORKSPACE",
    "third_party/versions.json",
    "tools/devkit/toolchain.py",
    "tools/devkit/variants.py",
    "tools/requirements",
    "tools/rules",
)


def changed_files(revision: str) -> list[Path]:
    """What differs between `revision` and the working tree, committed or not."""
    commit = output("git", "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    names = output("git", "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--")
    names += output("git", "ls-files", "--others", "--exclude-standard", "-z")
    return [Path(name) for name in names.split("\0") if name]


def starting_points(files: Iterable[Path], inputs: Collection[str]) -> set[str]:
    """The target patterns that stand for `files`, given the labels of all files that some target reads."""
    patterns = set()
    for file in files:
        package = bazel.package_of(file)
        label = f"//{'/'.join(package.parts)}:{file.relative_to(package)}"
        gone = not (ROOT / file).exists()
        if any(file.is_relative_to(path) for path in _BUILD_SETTINGS) or (file.name == "BUCK" and gone):
            return {"//..."}
        if file.name == "BUCK" or gone:
            # The graph no longer says who read a deleted file, but only its own package could have.
            patterns.add(f"{label.partition(':')[0]}:*")
        elif label in inputs:
            patterns.add(label)
    return patterns


def affected_tests(tests: dict[str, set[str]], revision: str) -> dict[str, set[str]]:
    files = changed_files(revision)
    patterns = starting_points(files, set(bazel.query('kind("source file", //...:*)').splitlines()))
    reached = set(bazel.query(f"rdeps(//..., {bazel.union(patterns)})").splitlines()) if patterns else set()
    return {test: labels for test, labels in tests.items() if test in reached or (files and "checkout" in labels)}
