"""The main module of every python_test under Buck2."""

import os
import sys
from pathlib import Path

import pytest
from __test_modules__ import TEST_MODULES

# Tests start in the repository's root. Keep pytest to the modules built for this test, so
# that it reads no settings or conftest.py from the checkout.
tree = Path(__file__).parent
options = ["-p", "no:cacheprovider", "--import-mode=importlib", "-c", os.devnull]
options += [f"--rootdir={tree}", f"--confcutdir={tree}"]
tests = [f"{tree}/{module.replace('.', '/')}.py" for module in TEST_MODULES]
sys.exit(pytest.main([*options, *tests, *sys.argv[1:]]))
