"""Compiles the runtime to WebAssembly, with Emscripten and CMake."""

import fcntl
import os
from pathlib import Path

from .host import CACHE, ROOT, run, say, source_files, write_if_changed
from .packages import conda_packages, debian_program, pinned_version
from .toolchain import native_tools

_SOURCE_FOLDERS = "runtime", "schema", "third_party", "tools/cmake"
_SOURCE_SUFFIXES = ".cpp", ".h", ".hpp", ".inc", ".fbs", ".cmake", ".json"
_SOURCE_FILES = "CMakeLists.txt", "src/rushlight/__init__.py", "tools/rules/flags.json"


def emscripten() -> Path:
    return conda_packages("emscripten") / f"lib/emscripten-{pinned_version('emscripten')}"


def _mirror_sources(mirror: Path) -> None:
    """Make goes by the times of files. In a copy that changes only with their content, all clones share one build."""
    wanted = {
        file
        for file in source_files()
        if str(file) in _SOURCE_FILES
        or (file.suffix in _SOURCE_SUFFIXES and any(map(file.is_relative_to, _SOURCE_FOLDERS)))
    }
    for file in wanted:
        write_if_changed(mirror / file, (ROOT / file).read_bytes())
    for path in mirror.rglob("*"):
        if path.is_file() and path.relative_to(mirror) not in wanted:
            path.unlink()


def build_wasm() -> dict[str, bytes]:
    """Each .wasm file's name and content."""
    cmake = debian_program("cmake", "cmake")
    settings = {
        "CMAKE_TOOLCHAIN_FILE": emscripten() / "cmake/Modules/Platform/Emscripten.cmake",
        "RUSHLIGHT_FLATC": native_tools().flatc,
        "RUSHLIGHT_HIGHWAY_INCLUDE": conda_packages("libhwy") / "include",
        "RUSHLIGHT_JSON_INCLUDE": conda_packages("nlohmann_json") / "include",
    }
    folder = CACHE / f"wasm-{pinned_version('emscripten')}"
    source, build = folder / "source", folder / "build"
    folder.mkdir(exist_ok=True)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        say("compiling to WebAssembly; the first time, this takes several minutes")
        _mirror_sources(source)
        if not (build / "cmake_install.cmake").exists():
            run(cmake, "-S", source, "-B", build, *(f"-D{name}={value}" for name, value in settings.items()))
        run(cmake, "--build", build, "--parallel", jobs)
        return {path.name: path.read_bytes() for path in sorted(build.glob("*.wasm"))}
