"""Finds or installs the build's tools, and tells Bazel and Buck2 where they are."""

import functools
import hashlib
import json
import os
import platform
import shlex
import shutil
from dataclasses import dataclass

from .host import CACHE, ROOT, DevError, output, source_files, write_if_changed
from .imports import write_import_tree
from .packages import DEV, PEERS, PythonEnvironment, conda_packages, debian_packages


@dataclass(frozen=True)
class NativeTools:
    """Bazel, FlatBuffers and GoogleTest. They come from one source, since flatc and its headers must match."""

    bazel: list[str]
    bazel_options: list[str]
    flatc: str
    cflags: str = ""
    ldflags: str = ""


def _from_conda_forge() -> NativeTools:
    prefix = conda_packages("bazel", "flatbuffers", "gtest")
    return NativeTools(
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


def _from_debian() -> NativeTools:
    debian_packages("bazel-bootstrap", "flatbuffers-compiler", "libflatbuffers-dev", "libgtest-dev")
    return NativeTools(
        bazel=["/usr/bin/bazel-4", f"--output_user_root={CACHE}/debian-bazel"], bazel_options=[], flatc="/usr/bin/flatc"
    )


@functools.cache
def native_tools() -> NativeTools:
    sources = {"conda-forge": _from_conda_forge, "debian": _from_debian}
    source = os.environ.get("RUSHLIGHT_TOOLS") or ("conda-forge" if platform.machine() == "x86_64" else "debian")
    if source not in sources:
        raise DevError(f"RUSHLIGHT_TOOLS must be {' or '.join(sources)}, not {source!r}")
    return sources[source]()


def _stamp(*versions: str) -> str:
    return hashlib.sha256("\n".join(versions).encode()).hexdigest()[:16]


def compiler_settings(cxx: str) -> dict[str, str]:
    # Each kind of action has a stamp of its own, so that a new Python package does not rebuild the C++.
    versions = [output(compiler, "--version") for compiler in (cxx, native_tools().flatc)]
    return {"CXX": cxx, "CXX_STAMP": _stamp(*versions, *DEV.distributions("pybind11"))}


def python_settings(environment: PythonEnvironment) -> dict[str, str]:
    return {
        "PYTHON": str(environment.python),
        "SITE_PACKAGES": str(environment.site_packages),
        "PYTHON_STAMP": _stamp(*environment.distributions()),
    }


def _remote_cache_options() -> list[str]:
    address = os.environ.get("RUSHLIGHT_REMOTE_CACHE")
    if not address:
        return []
    if not address.startswith(("grpc://", "grpcs://")):
        raise DevError(f"RUSHLIGHT_REMOTE_CACHE must be grpc://HOST:PORT or grpcs://HOST:PORT, not {address!r}")
    return [f"--remote_cache={address}", "--remote_timeout=20", "--remote_retries=1", "--remote_download_all"]


def _settings(cxx: str, native: NativeTools) -> dict[str, str]:
    """What the rules read: from --define under Bazel, and from the section [rushlight] under Buck2."""
    flags = {name: " ".join(group) for name, group in json.loads((ROOT / "tools/rules/flags.json").read_text()).items()}
    python_include = output(DEV.python, "-c", "import sysconfig; print(sysconfig.get_path('include'))").strip()
    return {
        **compiler_settings(cxx),
        **python_settings(DEV),
        "CHECKOUT": str(ROOT),
        "SYSTEM": "posix",
        "COMMON_FLAGS": flags["common"],
        "SELECTION_FLAGS": "",
        "RUNTIME_FLAGS": flags["runtime"],
        "LINK_FLAGS": "-pthread -Wl,--gc-sections",
        "TEST_FLAGS": flags["test"],
        "FLATC": native.flatc,
        "FLATBUFFERS_CFLAGS": native.cflags,
        "FLATBUFFERS_LIBS": "",
        "GTEST_CFLAGS": native.cflags,
        "GTEST_LIBS": f"{native.ldflags} -lgtest_main -lgtest",
        "HIGHWAY_CFLAGS": f"-isystem{conda_packages('libhwy')}/include",
        "HIGHWAY_LIBS": "",
        "JSON_CFLAGS": f"-isystem{conda_packages('nlohmann_json')}/include",
        "JSON_LIBS": "",
        "PYBIND11_CFLAGS": f"-isystem{python_include} -isystem{DEV.site_packages}/pybind11/include",
        "PYBIND11_LIBS": "",
        "CLANG_TIDY": f"{DEV.site_packages}/clang_tidy/data/bin/clang-tidy",
        "PEERS_PYTHON": str(PEERS.python),
        "PEERS_SITE_PACKAGES": str(PEERS.site_packages),
        "CLANG_TIDY_STAMP": _stamp(*DEV.distributions("clang_tidy")),
        "PEERS_PYTHON_STAMP": _stamp(PEERS.requirements.read_text()),
    }


def _link_build_files() -> None:
    """Bazel reads only BUILD files, and skips in silence a folder that has none."""
    for file in source_files():
        link = ROOT / file.with_name("BUILD.bazel")
        if file.name == "BUCK" and not file.is_relative_to("tools/rules") and not link.is_symlink():
            link.symlink_to("BUCK")


@functools.cache
def setup() -> list[str]:
    """Installs whatever is missing, and returns the command that starts Bazel. Quick when there is nothing to do."""
    cxx = shutil.which("g++")
    if not cxx:
        raise DevError("g++ is not on the PATH: install a C++17 compiler, on Debian with `apt-get install g++`")
    DEV.install()
    native = native_tools()
    settings = _settings(cxx, native)
    options = [f"--disk_cache={CACHE}/actions", *_remote_cache_options()]
    options += [f"--define={key}={value}" for key, value in settings.items()]
    bazelrc = [
        *native.bazel_options,
        *(f"build {shlex.quote(option)}" for option in options),
    ]
    buckconfig = ["[rushlight]", *(f"  {key} = {value}" for key, value in settings.items())]
    write_if_changed(ROOT / ".bazelrc.local", "\n".join([*bazelrc, ""]).encode())
    write_if_changed(ROOT / ".buckconfig.local", "\n".join([*buckconfig, ""]).encode())
    _link_build_files()
    write_import_tree()
    return native.bazel
