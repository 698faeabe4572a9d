"""Finds the tests that a change can reach, from git's list of changed files and the build graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from .host import ROOT, output, package_of

Graph = Mapping[str, Collection[str]]

# What these hold reaches every action, without being an input of any target.
_BUILD_SETTINGS = (
    ".bazelignore",
    ".bazelrc",
    ".buckconfig",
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


def reached_by(files: Iterable[Path], graph: Graph) -> set[str]:
    """The targets that read any of `files`, directly or not. `graph` gives the targets and files that each reads."""
    pending = []
    for file in files:
        gone = not (ROOT / file).exists()
        if any(file.is_relative_to(path) for path in _BUILD_SETTINGS) or (file.name == "BUCK" and gone):
            return set(graph)
        if file.name == "BUCK" or gone:
            # The graph no longer says who read a deleted file, but only its own package could have.
            package = package_of(file)
            pending += [target for target in graph if target.startswith(f"{package}:")]
        else:
            pending.append(str(file))

    readers = defaultdict(list)
    for target, inputs in graph.items():
        for name in inputs:
            readers[name].append(target)
    reached = set()
    while pending:
        reached.add(name := pending.pop())
        pending += readers.pop(name, [])
    return reached & set(graph)


def affected_tests(tests: dict[str, set[str]], graph: Graph, revision: str) -> dict[str, set[str]]:
    files = changed_files(revision)
    reached = reached_by(files, graph)
    return {test: labels for test, labels in tests.items() if test in reached or (files and "checkout" in labels)}
