"""Zig's clang, which comes with the headers and libraries of musl and macOS."""

import platform
import shlex
from pathlib import Path

from .host import CACHE, install_once, run, say, write_if_changed
from .packages import DEV, pinned_version

MUSL = f"{platform.machine()}-linux-musl"
MACOS = "aarch64-macos"
# Zig compiles a system's C and C++ libraries when they are first linked, and keeps them here.
BUILT = CACHE / "zig-built"


def _zig() -> Path:
    requirement = f"ziglang=={pinned_version('ziglang')}"
    folder = CACHE / f"ziglang-{pinned_version('ziglang')}"

    def install() -> None:
        say(f"installing {requirement} from PyPI into {folder}")
        options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--upgrade"]
        run(DEV.python, "-m", "pip", "install", *options, "--target", folder, requirement)

    return install_once(folder, requirement, install) / "ziglang/zig"


def compiler_for(target: str) -> Path:
    """A program that stands in for c++ for that target."""
    BUILT.mkdir(parents=True, exist_ok=True)
    zig, built = _zig(), shlex.quote(str(BUILT))
    # Unlike other compilers it adds debug data unasked, and without optimization a sanitizer too.
    command = shlex.join([str(zig), "c++", "-target", target, "-g0", "-fno-sanitize=undefined"])
    script = zig.parents[1] / f"{target}-c++"
    text = f'#!/bin/sh\nZIG_GLOBAL_CACHE_DIR={built} ZIG_LOCAL_CACHE_DIR={built} exec {command} "$@"\n'
    write_if_changed(script, text.encode())
    script.chmod(0o755)
    return script
