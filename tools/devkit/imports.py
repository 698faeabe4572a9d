"""The checkout as the package `rushlight`, for Python, mypy and editors.

pyproject.toml tells the wheel's builder which folder is which package. These tools take no such table, so they are
given a tree that follows it, outside the sources.
"""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from .host import ROOT

IMPORT_ROOT = ROOT / ".toolchain/python"
# What the tests import, besides what the wheel holds.
_FOR_TESTS = [("rushlight/runtime", "runtime"), ("rushlight/test_models", "test_models")]


def _entries() -> dict[Path, Path]:
    """The place in the tree of each module and subpackage, by its path in the checkout."""
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["scikit-build"]["wheel"]
    packages = wheel["packages"] | {package: folder for folder, package in wheel["force-include"].items()}
    return {
        entry: IMPORT_ROOT / package / entry.name
        for package, folder in [*packages.items(), *_FOR_TESTS]
        for entry in (ROOT / folder).iterdir()
        if entry.suffix in (".py", ".pyi", ".so") or (entry.is_dir() and entry.name != "__pycache__")
    }


def write_import_tree() -> None:
    entries = _entries()
    for link in [*IMPORT_ROOT.glob("*/*"), *IMPORT_ROOT.glob("*/*/*")]:
        if link.is_symlink() and entries.get(link.readlink()) != link:
            link.unlink()
    for entry, link in entries.items():
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(entry)


def import_paths(files: Iterable[Path]) -> list[Path]:
    """These files of the checkout by their paths in the tree, after which mypy names their modules."""
    entries = _entries()

    def import_path(file: Path) -> Path:
        entry = next((path for path in [file, *file.parents] if path in entries), None)
        return entries[entry] / file.relative_to(entry) if entry else file

    return [import_path(ROOT / file) for file in files]
