"""Runs Buck2 on the BUCK files. build_tool.BuildTool describes the functions."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .host import ROOT, DevError, output
from .results import Outcome, read_cases
from .toolchain import setup


def _command(*arguments: str) -> list[str]:
    setup()
    return ["buck2", *arguments]


def _call(*arguments: str) -> int:
    return subprocess.run(_command(*arguments), cwd=ROOT).returncode


def _patterns(patterns: Iterable[str]) -> list[str]:
    """Takes Bazel's ways to name a whole package, too."""
    return [re.sub(r":(all|\*)$", ":", pattern) for pattern in patterns]


def _targets(patterns: Iterable[str], attributes: str) -> dict[str, dict[str, Any]]:
    selection = f"--output-attribute=^(name|buck.package|{attributes})$"
    targets = json.loads(output(*_command("targets", "--json", selection, *_patterns(patterns))))
    return {f"{target['buck.package'].removeprefix('root')}:{target['name']}": target for target in targets}


def find_tests(patterns: Sequence[str]) -> dict[str, set[str]]:
    targets = _targets(patterns, "buck.type|labels")
    return {label: set(target["labels"]) for label, target in targets.items() if target["buck.type"].endswith("_test")}


def graph() -> dict[str, set[str]]:
    return {
        label: {dep.removeprefix("root") for dep in target["buck.deps"]}
        | {file.removeprefix("root//") for file in target["buck.inputs"]}
        for label, target in _targets(["//..."], "buck.deps|buck.inputs").items()
    }


def build(patterns: Sequence[str], settings: Mapping[str, str], options: Sequence[str]) -> int:
    overrides = [f"--config=rushlight.{key}={value}" for key, value in settings.items()]
    return _call("build", "--show-output", *overrides, *options, *_patterns(patterns))


def build_file(target: str) -> Path:
    command = _command("build", "--show-full-simple-output", target)
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        raise DevError(f"could not build {target}")
    return Path(result.stdout.strip())


def run(target: str, *arguments: str) -> int:
    return _call("run", f"--chdir={Path.cwd()}", target, "--", *arguments)


def test(
    targets: Sequence[str], arguments: Sequence[str], variables: Mapping[str, str], options: Sequence[str]
) -> tuple[dict[str, Outcome], int]:
    with tempfile.TemporaryDirectory() as reports:
        for_tests = [f"--env={name}={value}" for name, value in {**variables, "RUSHLIGHT_REPORTS": reports}.items()]
        for_tests += [f"--test-arg={argument}" for argument in arguments]
        status = _call("test", "--keep-going", *options, *targets, "--", *for_tests)
        # tools/rules/buck2/run_test.sh writes these.
        folders = {target: Path(reports + target.replace(":", "/")) for target in targets}
        return {target: _outcome(folder) for target, folder in folders.items() if (folder / "status").exists()}, status


def _outcome(folder: Path) -> Outcome:
    report = folder / "test.xml"
    return Outcome((folder / "status").read_text().strip(), read_cases(report) if report.exists() else [])
