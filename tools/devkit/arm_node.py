"""Node for aarch64, under an emulator. Relaxed SIMD means something else there than on x86."""

from pathlib import Path

from .host import CACHE, install_once
from .packages import DEV, debian_packages

# Playwright, which drives Chromium for the same tests, ships a Node with relaxed SIMD. Debian's is older than that.
_FOLDER = CACHE / "playwright-aarch64"
_NODE = _FOLDER / "playwright/driver/node"


def install() -> None:
    debian_packages("qemu-user", "libstdc++6-arm64-cross", "libatomic1-arm64-cross")
    [installed] = DEV.distributions("playwright")
    wanted = "--no-deps", "--python-platform=aarch64-manylinux_2_28", installed.replace("-", "==")
    install_once(_FOLDER, installed, lambda: DEV.install_into(_FOLDER, *wanted))


def command(processor: str) -> list[str | Path]:
    return ["qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu", _NODE]
