"""Runs the two scripts as a user would, the second where torch cannot be imported."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; runpy.run_path(sys.argv[0], None, '__main__')"
)


def test_the_head_learns_without_torch(tmp_path):
    subprocess.run([sys.executable, HERE / "export.py", tmp_path], check=True)
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, HERE / "train.py", tmp_path], text=True)
    assert [line.rpartition(": ")[2] for line in output.splitlines()[-3:]] == ["lights", "weather", "music"]
