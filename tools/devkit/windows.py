"""Cross-builds the wheel, the DLL and the runner for Windows, with MinGW's g++."""

import os
import shutil
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from .cmake_builds import header_settings, mirrored, parallel_jobs
from .host import CACHE, ROOT, install_once, output, run, say
from .packages import DEV, conda_packages, debian_program

HOME = CACHE / "windows"
_VERSION = sysconfig.get_python_version()
_DIGITS = _VERSION.replace(".", "")
_MINGW = "gxx_impl_win-64"
_PARTS = "bin", "include", "lib", "licenses"
BUILD = HOME / f"build{_VERSION}"


def pyproject() -> dict[str, Any]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def mingw(program: str) -> Path:
    return conda_packages(_MINGW) / f"bin/x86_64-w64-mingw32-{program}"


def python() -> Path:
    """The folder of Windows' Python, in the release that this one has. The wheel is for it."""
    folder = HOME / f"python{_VERSION}"

    def install() -> None:
        say(f"installing Python {_VERSION} for Windows from conda-forge into {folder}")
        variables = {**os.environ, "CONDA_SUBDIR": "win-64"}
        run(DEV.python, ROOT / "tools/conda.py", folder, f"python {_VERSION}.*", env=variables)

    return install_once(folder, _VERSION, install)


def _builder() -> Path:
    """The wheel's build requirements. In a new environment each time, they would make CMake start afresh."""
    folder, wanted = HOME / f"builder{_VERSION}", [*pyproject()["build-system"]["requires"], "ninja"]
    return install_once(folder, "\n".join(wanted), lambda: DEV.install_into(folder, *wanted))


def _is_source(file: Path) -> bool:
    return not {"tests", "test_models"} & set(file.parts)


def _cmake_settings() -> dict[str, str | Path]:
    return {
        "CMAKE_SYSTEM_NAME": "Windows",
        "CMAKE_SYSTEM_PROCESSOR": "AMD64",
        "CMAKE_CXX_COMPILER": mingw("g++"),
        "CMAKE_RC_COMPILER": mingw("windres"),
        "PYBIND11_USE_CROSSCOMPILING": "ON",
        "Python_INCLUDE_DIR": python() / "include",
        "Python_LIBRARY": python() / f"libs/python{_DIGITS}.lib",
        **header_settings(),
        "RUSHLIGHT_LLD_LINK": debian_program("lld-link", "lld"),
        "RUSHLIGHT_MINGW_LICENSES": conda_packages(_MINGW) / "licenses",
    }


def package(folder: Path) -> list[Path]:
    """Writes the wheel into `folder`, and beside it bin, include, lib and licenses."""
    DEV.install()
    cmake, builder = debian_program("cmake", "cmake"), _builder()
    source = HOME / "source"
    options = [f"-Ccmake.define.{name}={value}" for name, value in _cmake_settings().items()]
    variables = {
        **os.environ,
        "CMAKE_BUILD_PARALLEL_LEVEL": parallel_jobs(),
        "PATH": f"{builder}/bin{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(builder),
        "SETUPTOOLS_EXT_SUFFIX": f".cp{_DIGITS}-win_amd64.pyd",
        "_PYTHON_HOST_PLATFORM": "win-amd64",
    }
    with mirrored(source, _is_source):
        say("building for Windows; the first time, this takes some minutes")
        wheel = ["-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", f"-Cbuild-dir={BUILD}"]
        run(DEV.python, *wheel, "-Ccmake.python-hints=false", *options, "--outdir", folder, source, env=variables)
        run(cmake, "--build", BUILD, "--target", "rushlight-run", env=variables)
        with tempfile.TemporaryDirectory() as prefix:
            output(cmake, "--install", BUILD, "--strip", "--prefix", prefix)
            for part in _PARTS:
                shutil.copytree(Path(prefix, part), folder / part, dirs_exist_ok=True)
        run(mingw("strip"), "-o", folder / "bin/rushlight-run.exe", BUILD / "rushlight-run.exe")
    return [*sorted(folder.glob(f"rushlight-*-cp{_DIGITS}-win_amd64.whl")), *(folder / part for part in _PARTS)]
