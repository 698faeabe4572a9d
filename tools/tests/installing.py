"""Installs rushlight as a user would, from $SOURCE (wheel, sdist, git or zip), into new environments without torch."""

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
SOURCE = os.environ["SOURCE"]
# A source distribution needs no flatc, no Highway and no conda-forge, so it is given none that works.
_WITHOUT_TOOLS = {"CMAKE_ARGS": "-DRUSHLIGHT_FLATC=/missing -DRUSHLIGHT_HIGHWAY_INCLUDE=/missing"}


@functools.cache
def _requirement():
    checkout = clone(FOLDER / "checkout")
    if SOURCE == "git":
        return f"git+{checkout.as_uri()}"
    (FOLDER / "dist").mkdir()
    if SOURCE == "zip":
        run("git", "archive", "--format=zip", "--output", FOLDER / "dist/rushlight.zip", "HEAD", cwd=checkout)
    else:
        run(sys.executable, "-m", "build", f"--{SOURCE}", "--outdir", FOLDER / "dist", cwd=checkout)
    (archive,) = (FOLDER / "dist").iterdir()
    return archive


@functools.cache
def programs(versions):
    """The bin folder of an environment with the "newest" or the "oldest" dependencies that pyproject.toml allows."""
    folder = FOLDER / versions / "bin"
    run(sys.executable, "-m", "venv", folder.parent)
    oldest = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"] if versions == "oldest"]
    run(folder / "pip", "install", _requirement(), *oldest, **(_WITHOUT_TOOLS if SOURCE == "sdist" else {}))
    shutil.rmtree(FOLDER / "checkout", ignore_errors=True)
    return folder
