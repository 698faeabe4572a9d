"""Compiles the runtime to WebAssembly, with Emscripten and CMake."""

from pathlib import Path

from .cmake_builds import header_settings, mirrored, parallel_jobs
from .host import CACHE, run, say
from .packages import conda_packages, debian_program, pinned_version

_SOURCE_FOLDERS = "runtime", "schema", "third_party", "tools/cmake"
_SOURCE_SUFFIXES = ".cpp", ".h", ".hpp", ".inc", ".fbs", ".cmake", ".json"
_SOURCE_FILES = "CMakeLists.txt", "src/rushlight/__init__.py", "tools/rules/flags.json"


def emscripten() -> Path:
    return conda_packages("emscripten") / f"lib/emscripten-{pinned_version('emscripten')}"


def _is_source(file: Path) -> bool:
    is_in_folders = file.suffix in _SOURCE_SUFFIXES and any(map(file.is_relative_to, _SOURCE_FOLDERS))
    return is_in_folders or str(file) in _SOURCE_FILES


def build_wasm() -> dict[str, bytes]:
    """Each .wasm file's name and content."""
    cmake = debian_program("cmake", "cmake")
    settings = {
        "CMAKE_TOOLCHAIN_FILE": emscripten() / "cmake/Modules/Platform/Emscripten.cmake",
        **header_settings(),
    }
    folder = CACHE / f"wasm-{pinned_version('emscripten')}"
    source, build = folder / "source", folder / "build"
    with mirrored(source, _is_source):
        say("compiling to WebAssembly; the first time, this takes several minutes")
        if not (build / "cmake_install.cmake").exists():
            run(cmake, "-S", source, "-B", build, *(f"-D{name}={value}" for name, value in settings.items()))
        run(cmake, "--build", build, "--parallel", parallel_jobs())
        return {path.name: path.read_bytes() for path in sorted(build.glob("*.wasm"))}
