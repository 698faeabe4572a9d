"""Runs .ci/run beside a stand-in for tools/dev."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("test", "lint", "closing_line", "status"),
    [
        ("echo 'tests: 7 passed, 0 failed'", "true", "7 passed, 0 failed", 0),
        ("echo 'tests: 7 passed, 0 failed, 1 skipped'", "true", "7 passed, 0 failed, 1 skipped", 0),
        ("echo 'tests: 7 passed, 0 failed'", "false", "7 passed, 1 failed", 1),
        ("echo 'tests: 5 passed, 2 failed'; false", "true", "5 passed, 2 failed", 1),
        ("echo 'tests: 5 passed, 2 failed'; false", "false", "5 passed, 3 failed", 1),
        ("echo 'a BUCK file is broken'; false", "true", "0 passed, 1 failed", 1),
    ],
)
def test_the_closing_line_counts_every_kind_of_failure(tmp_path, test, lint, closing_line, status):
    checkout = tmp_path / "a checkout"
    shutil.copytree(Path(os.environ["ROOT"], ".ci"), checkout / ".ci")
    dev = checkout / "tools/dev"
    dev.parent.mkdir()
    dev.write_text(f"#!/bin/sh\ncase $1 in test) {test};; lint) {lint};; esac\n")
    dev.chmod(0o755)
    result = subprocess.run(["bash", checkout / ".ci/run"], capture_output=True, text=True)
    assert (result.stdout.splitlines()[-1], result.returncode) == (closing_line, status)
