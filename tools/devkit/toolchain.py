"""Finds or installs the build's tools, and tells Bazel and Buck2 where they are."""

import functools
import hashlib
import json
import os
import platform
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from .host import CACHE, ROOT, DevError, output, source_files, write_if_changed
from .packages import conda_packages, debian_packages, python_environment

_PYTHON_PATHS = "import sysconfig; print(sysconfig.get_path('purelib'), sysconfig.get_path('include'), sep='\\n')"


@dataclass(frozen=True)
class Toolchain:
    python: Path
    bazel: list[str]
    # What the rules read: from --define under Bazel, and from the section [rushlight] under Buck2.
    settings: dict[str, str]


@dataclass(frozen=True)
class _NativeTools:
    """Bazel, FlatBuffers and GoogleTest. They come from one source, since flatc and its headers must match."""

    bazel: list[str]
    bazel_options: list[str]
    flatc: str
    cflags: str = ""
    ldflags: str = ""


def _from_conda_forge() -> _NativeTools:
    prefix = conda_packages("bazel ==7.7.1", "flatbuffers ==25.12.19", "gtest ==1.18.0")
    return _NativeTools(
        # The package's bin/bazel forces --batch, which would start a JVM for every command.
        bazel=[
            f"{prefix}/bin/bazel-real",
            f"--server_javabase={prefix}/lib/jvm",
            f"--output_user_root={prefix}/share/bazel",
        ],
        bazel_options=["common --noenable_bzlmod --repository_disable_download"],
        flatc=f"{prefix}/bin/flatc",
        cflags=f"-isystem{prefix}/include",
        ldflags=f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib",
    )


def _from_debian() -> _NativeTools:
    debian_packages("bazel-bootstrap", "flatbuffers-compiler", "libflatbuffers-dev", "libgtest-dev")
    return _NativeTools(
        bazel=["/usr/bin/bazel-4", f"--output_user_root={CACHE}/debian-bazel"], bazel_options=[], flatc="/usr/bin/flatc"
    )


def _native_tools() -> _NativeTools:
    sources = {"conda-forge": _from_conda_forge, "debian": _from_debian}
    source = os.environ.get("RUSHLIGHT_TOOLS") or ("conda-forge" if platform.machine() == "x86_64" else "debian")
    if source not in sources:
        raise DevError(f"RUSHLIGHT_TOOLS must be {' or '.join(sources)}, not {source!r}")
    return sources[source]()


def _stamp(*versions: str) -> str:
    return hashlib.sha256("\n".join(versions).encode()).hexdigest()[:16]


def _settings(cxx: str, python: Path, native: _NativeTools) -> dict[str, str]:
    flags = {name: " ".join(group) for name, group in json.loads((ROOT / "tools/rules/flags.json").read_text()).items()}
    site_packages, python_include = output(python, "-c", _PYTHON_PATHS).splitlines()
    distributions = sorted(path.name for path in Path(site_packages).glob("*.dist-info"))
    pybind11 = [name for name in distributions if name.startswith("pybind11-")]
    return {
        "CXX": cxx,
        "COMMON_FLAGS": flags["common"],
        "RUNTIME_FLAGS": flags["runtime"],
        "TEST_FLAGS": flags["test"],
        "FLATC": native.flatc,
        "FLATBUFFERS_CFLAGS": native.cflags,
        "FLATBUFFERS_LIBS": "",
        "GTEST_CFLAGS": native.cflags,
        "GTEST_LIBS": f"{native.ldflags} -lgtest_main -lgtest",
        "HIGHWAY_CFLAGS": f"-isystem{conda_packages('libhwy ==1.3.0')}/include {flags['highway']}",
        "HIGHWAY_LIBS": "",
        "PYBIND11_CFLAGS": f"-isystem{python_include} -isystem{site_packages}/pybind11/include",
        "PYBIND11_LIBS": "",
        "PYTHON": str(python),
        "SITE_PACKAGES": site_packages,
        # One stamp for each language, so that a new Python package does not rebuild the C++.
        "CXX_STAMP": _stamp(output(cxx, "--version"), output(native.flatc, "--version"), *pybind11),
        "PYTHON_STAMP": _stamp(*distributions),
    }


def _link_build_files() -> None:
    """Bazel reads only BUILD files, and skips in silence a folder that has none."""
    for file in source_files():
        link = ROOT / file.with_name("BUILD.bazel")
        if file.name == "BUCK" and not file.is_relative_to("tools/rules") and not link.is_symlink():
            link.symlink_to("BUCK")


@functools.cache
def setup() -> Toolchain:
    """Installs whatever is missing. Every command calls it: it takes a moment when there is nothing to do."""
    cxx = shutil.which("g++")
    if not cxx:
        raise DevError("g++ is not on the PATH: install a C++17 compiler, on Debian with `apt-get install g++`")
    python = python_environment("dev")
    native = _native_tools()
    settings = _settings(cxx, python, native)
    bazelrc = [
        *native.bazel_options,
        "build " + shlex.quote(f"--disk_cache={CACHE}/actions"),
        *("build " + shlex.quote(f"--define={key}={value}") for key, value in settings.items()),
    ]
    buckconfig = ["[rushlight]", *(f"  {key} = {value}" for key, value in settings.items())]
    write_if_changed(ROOT / ".bazelrc.local", "\n".join([*bazelrc, ""]).encode())
    write_if_changed(ROOT / ".buckconfig.local", "\n".join([*buckconfig, ""]).encode())
    _link_build_files()
    return Toolchain(python, native.bazel, settings)
