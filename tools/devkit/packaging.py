"""What `tools/dev package` can make. Each kind writes its files into a folder, and gives their paths."""

from collections.abc import Callable
from pathlib import Path

from . import npm, windows

KINDS: dict[str, Callable[[Path], list[Path]]] = {
    "npm": npm.package,
    "windows": windows.package,
}
