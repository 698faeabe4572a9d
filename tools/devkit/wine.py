"""Runs Windows programs under Wine, with a Python that has what rushlight and its tests import."""

import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from . import windows
from .host import ROOT, DevError, install_once, output, say, write_if_changed
from .packages import DEV, debian_packages

# A program that stands in for `wine`, with our own prefix and settings.
LAUNCHER = windows.HOME / "wine"
# What `prepare` builds of this checkout.
PACKAGE = ROOT / ".toolchain/windows"
# What MinGW's g++ needs for a program of GoogleTest's, as a file of options.
GTEST_FLAGS = windows.HOME / "gtest-flags"

_PREFIX = windows.HOME / "prefix"
_VARIABLES = {
    "WINEPREFIX": str(_PREFIX),
    "WINEDEBUG": "-all",
    # Microsoft's own C and C++ libraries, which NumPy and torch need. No Mono, Gecko, menus or crash dialog.
    "WINEDLLOVERRIDES": "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,concrt140=n,b;"
    "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
    # Wine names files in this encoding, and gives programs the code page 1252.
    "LC_ALL": "C.UTF-8",
    # Otherwise torch's OpenMP asks about NUMA nodes, of which Wine knows nothing.
    "KMP_AFFINITY": "disabled",
}
# Rust's libraries, such as tokenizers, get their random numbers from a DLL that Wine 8 lacks.
_RANDOM_NUMBERS = """
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, (ULONG)size); }
"""


def path_of(path: Path) -> str:
    return "Z:" + str(path.absolute()).replace("/", "\\")


def python_command() -> list[str | Path]:
    return [LAUNCHER, windows.python() / "python.exe"]


def _write_launcher() -> None:
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in _VARIABLES.items())
    # A server that lingers spares the next program its start. This fails if there is one already.
    lines = ["#!/bin/sh", f"export {exports}", "wineserver -p20 </dev/null >/dev/null 2>&1", 'exec wine "$@"', ""]
    write_if_changed(LAUNCHER, "\n".join(lines).encode())
    LAUNCHER.chmod(0o755)


def _create_prefix() -> None:
    say(f"setting up Wine in {_PREFIX}")
    _PREFIX.mkdir(exist_ok=True)
    for command in (["wineboot", "--init"], ["winecfg", "/v", "win10"]):
        # Its services would keep a pipe open.
        if subprocess.run([LAUNCHER, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode:
            raise DevError(f"`{LAUNCHER} {' '.join(command)}` failed")
    system = _PREFIX / "drive_c/windows/system32"
    write_if_changed(system / "ucrtbase.dll", (windows.python() / "ucrtbase.dll").read_bytes())
    if not (library := system / "bcryptprimitives.dll").exists():
        (source := _PREFIX / "random_numbers.c").write_text(_RANDOM_NUMBERS)
        output(windows.mingw("gcc"), "-shared", source, "-o", library)


def _install_packages() -> None:
    project = windows.pyproject()["project"]
    extras = [requirement for extra in project["optional-dependencies"].values() for requirement in extra]
    wanted = [*project["dependencies"], *extras, "hypothesis", "pip", "pytest"]
    folder = windows.python() / "Lib/site-packages"

    def install() -> None:
        say(f"installing rushlight's dependencies for Windows into {folder}")
        platform = ["--python-platform=windows", "--only-binary=:all:"]
        DEV.install_into(folder, *platform, "--constraint", DEV.requirements, *wanted)

    install_once(folder, "\n".join([*wanted, DEV.requirements.read_text()]), install)


@functools.cache
def prepare() -> None:
    """Installs Wine and its Python, and builds PACKAGE."""
    debian_packages("wine", "wine64")
    shutil.rmtree(PACKAGE, ignore_errors=True)
    windows.package(PACKAGE)
    _write_launcher()
    install_once(_PREFIX, output(LAUNCHER, "--version") + _RANDOM_NUMBERS, _create_prefix)
    _install_packages()


def install_wheel(folder: Path) -> dict[str, str]:
    """Has Windows' pip install PACKAGE's wheel into a folder. Returns the variables of a Python that is to use it."""
    (wheel,) = PACKAGE.glob("*.whl")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PIP_"))}
    options = ["--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check", "--target", path_of(folder)]
    command = [*python_command(), "-m", "pip", "install", *options, path_of(wheel)]
    result = subprocess.run(command, env=variables, input=b"", capture_output=True)
    if result.returncode:
        raise DevError(f"pip could not install {wheel.name}:\n{result.stderr.decode(errors='replace')}")
    return variables | {"PYTHONPATH": path_of(folder)}
