"""Installs rushlight as a user would, from $SOURCE (wheel, sdist or git), into new environments without torch."""

import functools
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from rushlight.tools.tests.checkout import CHECKOUT, clone, run

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
_HOME = tempfile.TemporaryDirectory(prefix="a folder ")
FOLDER = Path(_HOME.name)
# A user has not run tools/dev setup, whose FlatBuffers and Highway the build would otherwise take.
_VARIABLES = {"XDG_CACHE_HOME": FOLDER / "cache"}


@functools.cache
def _requirement():
    checkout, source = clone(FOLDER / "checkout"), os.environ["SOURCE"]
    if source == "git":
        return f"git+{checkout.as_uri()}"
    run(sys.executable, "-m", "build", f"--{source}", "--outdir", FOLDER / "dist", cwd=checkout, **_VARIABLES)
    (archive,) = (FOLDER / "dist").iterdir()
    return archive


@functools.cache
def programs(versions):
    """The bin folder of an environment with the "newest" or the "oldest" dependencies that pyproject.toml allows."""
    folder = FOLDER / versions / "bin"
    run(sys.executable, "-m", "venv", folder.parent)
    oldest = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"] if versions == "oldest"]
    run(folder / "pip", "install", _requirement(), *oldest, **_VARIABLES)
    shutil.rmtree(FOLDER / "checkout", ignore_errors=True)
    return folder
