"""Other ways to build the quick tests and run them: with sanitizers, another compiler, processor or torch."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from . import bazel, windows, wine
from .host import CACHE, install_once, output, run, say
from .packages import NEWEST, debian_packages, debian_program
from .toolchain import compiler_settings, python_settings

DEFAULT = ""


@dataclass(frozen=True)
class Variant:
    takes: Callable[[str, Collection[str]], bool]
    # Installs what the variant needs, and returns the settings that replace those in .bazelrc.local.
    settings: Callable[[], dict[str, str]]
    in_slow_tier: bool


def _runs_cxx(target: str, labels: Collection[str]) -> bool:
    return "cxx" in labels


def _runs_threads(target: str, labels: Collection[str]) -> bool:
    return "cxx" in labels and target.startswith("//runtime/platform/")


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


def _newest_torch() -> dict[str, str]:
    NEWEST.install()
    say(f"the newest torch is {NEWEST.distributions('torch')[0].removeprefix('torch-')}")
    return python_settings(NEWEST)


VARIANTS = {
    "asan": Variant(_runs_cxx, lambda: {"SANITIZE": "address,undefined"}, in_slow_tier=True),
    "tsan": Variant(_runs_threads, lambda: {"SANITIZE": "thread"}, in_slow_tier=True),
    "newest-torch": Variant(_exports, _newest_torch, in_slow_tier=True),
    # These two install Debian packages, so they run only on request.
    "clang": Variant(_runs_cxx, clang, in_slow_tier=False),
    "aarch64": Variant(_runs_cxx, _aarch64, in_slow_tier=False),
    "windows": Variant(_has_label("windows"), _windows, in_slow_tier=False),
}


def options_for(name: str, settings: Mapping[str, str]) -> list[str]:
    # A folder of its own, so that the usual build's outputs and the links to them stay as they are.
    apart = [f"--platform_suffix={name}", "--experimental_convenience_symlinks=ignore"]
    return [*apart, *bazel.defines(settings)]


def bazel_options(name: str) -> list[str]:
    settings = {} if name == DEFAULT else VARIANTS[name].settings()
    return options_for(name, settings) if settings else []
