"""Installs what the build needs: Python environments, conda-forge packages and Debian packages."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from .host import CACHE, ROOT, Argument, DevError, install_once, output, run, say

_PYTHON = f"python{sysconfig.get_python_version()}"
_UV_VARIABLES = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "cert": "SSL_CERT_FILE"}
# Half of all the source that is installed.
_RARELY_IMPORTED = r"site-packages/(.*/tests|transformers/models/(?!auto/)\w+|mypyc?|playwright)/"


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


def debian_program(name: str, package: str) -> str:
    """The path of a program, which comes from Debian's `package` if it is not on the PATH."""
    if not shutil.which(name):
        debian_packages(package)
    if path := shutil.which(name):
        return path
    raise DevError(f"{name} is not on the PATH, though {package} is installed")


def _is_installed(name: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", name]
    return subprocess.run(query, capture_output=True, text=True).stdout == "installed"


@dataclass(frozen=True)
class PythonEnvironment:
    """A virtual environment that holds tools/requirements/`name`.txt."""

    name: str

    @property
    def requirements(self) -> Path:
        return ROOT / "tools/requirements" / f"{self.name}.txt"

    @property
    def folder(self) -> Path:
        return CACHE / f"{self.name}-{_PYTHON}"

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def site_packages(self) -> Path:
        return self.folder / "lib" / _PYTHON / "site-packages"

    def distributions(self, name: str = "*") -> list[str]:
        """The names and versions of what is installed."""
        return sorted(path.stem for path in self.site_packages.glob(f"{name}-*.dist-info"))

    def install(self) -> None:
        install_once(self.folder, self.requirements.read_text(), self._create)

    def _create(self) -> None:
        # Debian splits these off from Python itself.
        if not importlib.util.find_spec("ensurepip") or not Path(sysconfig.get_path("include"), "Python.h").exists():
            debian_packages(f"{_PYTHON}-venv", f"{_PYTHON}-dev")
        say(f"installing {self.requirements.relative_to(ROOT)} into {self.folder}")
        self._install("--requirement", self.requirements)

    def _install(self, *options: Argument) -> None:
        """With uv, which unpacks on every core, and stores once what several environments hold."""
        run(sys.executable, "-m", "venv", self.folder)
        run(self.python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv>=0.10")
        self._uv_install("--excludes", self.requirements.with_name("unused.txt"), *options)
        # Tests can't write bytecode. A package may hold files that do not compile, which is no failure.
        say("compiling bytecode")
        subprocess.run([self.python, "-m", "compileall", "-qq", "-j0", "-x", _RARELY_IMPORTED, self.site_packages])

    def install_into(self, folder: Path, *options: Argument) -> None:
        """Installs packages into a folder that is no environment, with this one's uv."""
        self._uv_install("--quiet", "--target", folder, *options)

    def _uv_install(self, *options: Argument) -> None:
        uv: list[Argument] = [self.folder / "bin/uv", "pip", "install", "--cache-dir", CACHE / "uv"]
        run(*uv, "--python", self.python, *options, env=self._pip_settings() | os.environ)

    def _pip_settings(self) -> dict[str, str]:
        """The user's mirror and certificates as uv's variables, since uv does not read pip's settings."""
        listed = output(self.python, "-m", "pip", "config", "list")
        return {
            _UV_VARIABLES[name]: value.replace(r"\n", " ").strip()
            for section in ("global", "install", ":env:")
            for name, value in re.findall(rf"^{section}\.([\w-]+)='(.*)'$", listed, re.MULTILINE)
            if name in _UV_VARIABLES
        }


class _NewestEnvironment(PythonEnvironment):
    """What DEV holds, with this environment's requirements in place of the pins, brought up to date on each use."""

    def install(self) -> None:
        say(f"bringing {self.folder} up to date; the first time, this downloads several gigabytes")
        self._install("--upgrade", "--requirement", DEV.requirements, "--override", self.requirements)


DEV = PythonEnvironment("dev")
PEERS = PythonEnvironment("peers")
BUILDGRID = PythonEnvironment("buildgrid")
NEWEST = _NewestEnvironment("newest")
NO_TELEMETRY = dict.fromkeys(
    ["HF_HUB_DISABLE_TELEMETRY", "NNCF_CI", "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY"], "1"
)


def pinned_version(name: str) -> str:
    return str(json.loads((ROOT / "third_party/versions.json").read_text())[name])


def conda_packages(*names: str) -> Path:
    """A private prefix with these packages, at their pinned releases."""
    specs = [f"{name} =={pinned_version(name)}" for name in names]
    folder = CACHE / f"{names[0]}-{pinned_version(names[0])}"

    def install() -> None:
        say(f"installing {', '.join(specs)} from conda-forge into {folder}")
        run(DEV.python, ROOT / "tools/conda.py", folder, *specs)

    return install_once(folder, "\n".join(specs), install)
