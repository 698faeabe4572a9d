"""Installs conda-forge packages into a prefix, with no conda on the machine: conda.py PREFIX SPEC...

As with conda, CONDA_SUBDIR=win-64 asks for another system's packages.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from rattler import PrefixRecord, Subdir, VirtualPackage, install, solve


def copy_licenses(prefix: Path) -> None:
    """To licenses/PACKAGE, since conda leaves them in its cache."""
    for record in map(PrefixRecord.from_path, prefix.glob("conda-meta/*.json")):
        licenses = Path(record.extracted_package_dir or "", "info/licenses")
        if licenses.exists():
            shutil.copytree(licenses, prefix / "licenses" / record.name.normalized, dirs_exist_ok=True)


async def main(prefix: str, *specs: str) -> None:
    subdir = Subdir(os.environ["CONDA_SUBDIR"]) if "CONDA_SUBDIR" in os.environ else Subdir.current()
    virtual = VirtualPackage.detect() if subdir == Subdir.current() else []
    records = await solve(["conda-forge"], specs, platforms=[subdir, "noarch"], virtual_packages=virtual)
    await install(records, target_prefix=prefix, platform=subdir, show_progress=sys.stderr.isatty())
    copy_licenses(Path(prefix))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    os._exit(0)  # py-rattler 0.30.0 sometimes segfaults during interpreter shutdown
