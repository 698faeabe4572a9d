"""Other ways to build the quick tests and run them: with sanitizers, another compiler, processor or torch."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import bazel, windows, wine, zig
from .host import CACHE, install_once, output, run, say
from .packages import NEWEST, debian_packages, debian_program
from .results import DEFAULT
from .toolchain import compiler_settings, python_settings


@dataclass(frozen=True)
class Variant:
    takes: Callable[[str, Collection[str]], bool]
    # Installs what the variant needs, and returns the settings that replace those in .bazelrc.local.
    settings: Callable[[], dict[str, str]]
    in_slow_tier: bool
    options: tuple[str, ...] = ()


def _runs_cxx(target: str, labels: Collection[str]) -> bool:
    return "cxx" in labels


def _runs_cxx_alone(target: str, labels: Collection[str]) -> bool:
    """For a build whose extension this machine's Python can't import."""
    return "cxx" in labels and "extension" not in labels


def _runs_threads(target: str, labels: Collection[str]) -> bool:
    return "cxx" in labels and target.startswith("//runtime/platform/")


def _runs_kernels(target: str, labels: Collection[str]) -> bool:
    return "cxx" in labels and target.startswith("//runtime/compute/")


def _has_label(name: str) -> Callable[[str, Collection[str]], bool]:
    return lambda _, labels: name in labels


def _exports(target: str, labels: Collection[str]) -> bool:
    return target.startswith("//exir/")


def _googletest_built_with(cxx: str) -> dict[str, str]:
    debian_packages("googletest")
    source = Path("/usr/src/googletest/googletest")
    folder = CACHE / f"gtest-{Path(cxx).name}"
    objects = {name: folder / f"{name}.o" for name in ("gtest-all", "gtest_main")}

    def build() -> None:
        folder.mkdir(exist_ok=True)
        for name, path in objects.items():
            run(cxx, "-std=c++17", f"-I{source}", f"-I{source}/include", "-c", f"{source}/src/{name}.cc", "-o", path)

    install_once(folder, output(cxx, "--version") + output("dpkg-query", "--show", "googletest"), build)
    return {"GTEST_CFLAGS": f"-I{source}/include", "GTEST_LIBS": " ".join(map(str, objects.values()))}


def _windows() -> dict[str, str]:
    wine.prepare()
    debian_program("clang", "clang")
    wine.GTEST_FLAGS.write_text(" ".join(_googletest_built_with(str(windows.mingw("g++"))).values()))
    return {}


def clang() -> dict[str, str]:
    return compiler_settings(debian_program("clang++", "clang"))


def _aarch64() -> dict[str, str]:
    cxx = debian_program("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")
    # A processor with nothing beyond the first NEON, so that a newer instruction is an error.
    emulator = f"{debian_program('qemu-aarch64', 'qemu-user')} -cpu cortex-a53 -L /usr/aarch64-linux-gnu"
    return compiler_settings(cxx) | _googletest_built_with(cxx) | {"EMULATOR": emulator}


def _armv7() -> dict[str, str]:
    cxx = debian_program("arm-linux-gnueabihf-g++", "g++-arm-linux-gnueabihf")
    emulator = f"{debian_program('qemu-arm', 'qemu-user')} -cpu cortex-a7 -L /usr/arm-linux-gnueabihf"
    # Debian's default has no NEON. GCC would note, at every function that takes a vector, a change of its release 7.
    processor = {"SELECTION_FLAGS": "-mfpu=neon-vfpv4 -Wno-psabi"}
    return compiler_settings(cxx) | _googletest_built_with(cxx) | processor | {"EMULATOR": emulator}


def _musl() -> dict[str, str]:
    cxx = str(zig.compiler_for(zig.MUSL))
    # Zig optimizes the C and C++ libraries as the link says.
    return compiler_settings(cxx) | _googletest_built_with(cxx) | {"LINK_FLAGS": "-O2 -s -static -Wl,--gc-sections"}


def _cortex_m() -> dict[str, str]:
    debian_packages("gcc-arm-none-eabi", "libnewlib-arm-none-eabi", "libstdc++-arm-none-eabi-newlib", "qemu-system-arm")
    return {}


def _macos() -> dict[str, str]:
    zig.compiler_for(zig.MACOS)
    return {}


def _newest_torch() -> dict[str, str]:
    NEWEST.install()
    say(f"the newest torch is {NEWEST.distributions('torch')[0].removeprefix('torch-')}")
    return python_settings(NEWEST)


VARIANTS = {
    "asan": Variant(_runs_cxx_alone, lambda: {"SANITIZE": "address,undefined"}, in_slow_tier=True),
    "tsan": Variant(_runs_threads, lambda: {"SANITIZE": "thread"}, in_slow_tier=True),
    "newest-torch": Variant(_exports, _newest_torch, in_slow_tier=True),
    "portable": Variant(_runs_kernels, lambda: {"SELECTION_FLAGS": "-DRUSHLIGHT_PORTABLE"}, in_slow_tier=True),
    "armv7": Variant(_runs_cxx_alone, _armv7, in_slow_tier=True),
    "musl": Variant(_runs_cxx_alone, _musl, in_slow_tier=True, options=(f"--sandbox_writable_path={zig.BUILT}",)),
    # These two add little to the others for their time, so they run only on request.
    "clang": Variant(_runs_cxx, clang, in_slow_tier=False),
    "aarch64": Variant(_runs_cxx_alone, _aarch64, in_slow_tier=False),
    # Each of these three is a slow test with the variant's name as a label, which makes its own build.
    "cortex-m": Variant(_has_label("cortex-m"), _cortex_m, in_slow_tier=False),
    "macos": Variant(_has_label("macos"), _macos, in_slow_tier=False),
    "windows": Variant(_has_label("windows"), _windows, in_slow_tier=False),
}


def options_for(name: str, settings: Mapping[str, str]) -> list[str]:
    # A folder of its own, so that the usual build's outputs and the links to them stay as they are.
    apart = [f"--platform_suffix={name}", "--experimental_convenience_symlinks=ignore"]
    return [*apart, *bazel.defines(settings)]


def bazel_options(name: str) -> list[str]:
    settings = {} if name == DEFAULT else VARIANTS[name].settings()
    return [*options_for(name, settings), *VARIANTS[name].options] if settings else []
