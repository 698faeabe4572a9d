"""What the CMake builds for other systems share. Each keeps its objects in the cache, for every clone."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .host import ROOT, source_files, write_if_changed
from .packages import conda_packages
from .toolchain import native_tools


def header_settings() -> dict[str, str | Path]:
    """So that CMake fetches nothing."""
    return {
        "RUSHLIGHT_FLATC": native_tools().flatc,
        "RUSHLIGHT_HIGHWAY_INCLUDE": conda_packages("libhwy") / "include",
        "RUSHLIGHT_JSON_INCLUDE": conda_packages("nlohmann_json") / "include",
    }


def parallel_jobs() -> str:
    return os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))


@contextlib.contextmanager
def mirrored(folder: Path, is_wanted: Callable[[Path], bool]) -> Iterator[None]:
    """Holds a copy of the checkout's wanted files, whose times change only with their content, as builds go by them."""
    wanted = set(filter(is_wanted, source_files()))
    folder.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for file in wanted:
            write_if_changed(folder / file, (ROOT / file).read_bytes())
        for path in list(folder.rglob("*")):
            if path.is_file() and path.relative_to(folder) not in wanted:
                path.unlink()
        yield
