"""Finds what the wheel holds for C and C++ programs."""

from pathlib import Path

import rushlight
from rushlight.runtime import _native
from rushlight.sdk.report.terminal import print_json

_FOLDERS = {"include": "include", "lib": "lib", "cmake": "lib/cmake/rushlight", "pkgconfig": "lib/pkgconfig"}


def show(name: str | None, *, json: bool) -> None:
    # They are installed with the extension, which an editable install keeps apart from the Python files.
    prefix = Path(_native.__file__).absolute().parents[1]
    folders = {key: str(prefix / folder) for key, folder in _FOLDERS.items() if name in (None, key)}
    for folder in folders.values():
        if not Path(folder).is_dir():
            raise rushlight.Error(f"{folder} is missing: only a rushlight that pip installed has the C library")
    if json:
        print_json(folders)
    elif name:
        print(folders[name])
    else:
        for key, folder in folders.items():
            print(f"{key:11}{folder}")
