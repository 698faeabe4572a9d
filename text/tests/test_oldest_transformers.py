"""The tests of export and generation pass with the oldest transformers that we allow."""

import os
import subprocess
import sys
from pathlib import Path

from rushlight.text.requirements import OLDEST_TRANSFORMERS

# Newer releases of transformers bring along a `kernels` package that older ones would import, and fail on.
PYTEST = """
import sys
sys.modules["kernels"] = None
import pytest, transformers
assert transformers.__version__ == sys.argv[1]
sys.exit(pytest.main(sys.argv[2:]))
"""
OPTIONS = "-q", "-p", "no:cacheprovider", "--disable-plugin-autoload", "--import-mode=importlib"


def test_the_oldest_transformers_works(tmp_path):
    version = "{}.{}.0".format(*OLDEST_TRANSFORMERS)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "-t", tmp_path, f"transformers=={version}"], check=True
    )
    tests = [Path(__file__).with_name(name) for name in ("test_generation.py", "test_model_files.py")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-c", PYTEST, version, *OPTIONS, *tests], env=variables, check=True)
