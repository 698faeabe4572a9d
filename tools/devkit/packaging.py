"""What `tools/dev package` can make. Each kind writes its files into a folder, and gives their paths."""

from collections.abc import Callable
from pathlib import Path

from . import musl, npm, windows

KINDS: dict[str, Callable[[Path], list[Path]]] = {
    "musl": musl.package,
    "npm": npm.package,
    "windows": windows.package,
}
