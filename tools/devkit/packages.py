"""Installs what the build needs: Python environments, conda-forge packages and Debian packages."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .host import CACHE, ROOT, DevError, install_once, run, say


def debian_packages(*names: str) -> None:
    """Installs those of `names` that the machine lacks, and says so, since it changes the whole machine."""
    if not shutil.which("apt-get"):
        raise DevError(f"install your system's equivalent of these Debian packages: {' '.join(names)}")
    missing = [name for name in names if not _is_installed(name)]
    if missing:
        say(f"installing Debian's {', '.join(missing)} with apt-get, for the whole machine")
        apt_get = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-q"]
        run(*apt_get, "update")
        run(*apt_get, "install", "--yes", "--no-install-recommends", *missing)


def _is_installed(name: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", name]
    return subprocess.run(query, capture_output=True, text=True).stdout == "installed"


def python_environment(name: str) -> Path:
    """The interpreter of a virtual environment that holds tools/requirements/`name`.txt."""
    requirements = ROOT / "tools/requirements" / f"{name}.txt"
    version = sysconfig.get_python_version()
    folder = CACHE / f"{name}-python{version}"

    def install() -> None:
        # Debian splits these off from Python itself.
        if not importlib.util.find_spec("ensurepip") or not Path(sysconfig.get_path("include"), "Python.h").exists():
            debian_packages(f"python{version}-venv", f"python{version}-dev")
        say(f"installing {requirements.relative_to(ROOT)} into {folder}")
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--requirement", requirements)

    return install_once(folder, requirements.read_text(), install) / "bin/python"


def conda_packages(*specs: str) -> Path:
    """A private prefix that holds `specs`, each written `name ==version`, and is named after the first."""
    folder = CACHE / specs[0].replace(" ==", "-")

    def install() -> None:
        say(f"installing {', '.join(specs)} from conda-forge into {folder}")
        run(python_environment("dev"), ROOT / "tools/conda.py", folder, *specs)

    return install_once(folder, "\n".join(specs), install)
