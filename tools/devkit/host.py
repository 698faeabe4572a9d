"""Where things are on this machine, and how tools/dev runs other programs."""

import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Tools and results are kept outside the checkout, so a second clone is quick and Buck2 has less to hash.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rushlight"

Argument = str | Path


class DevError(Exception):
    """A failure that tools/dev reports in one line, with no traceback."""


def say(message: str) -> None:
    print(f"tools/dev: {message}", file=sys.stderr, flush=True)


def run(*command: Argument, env: Mapping[str, str] | None = None) -> None:
    """Runs a step of the set-up. What it prints goes to stderr, to keep stdout for what the user asked for."""
    status = subprocess.run(command, env=env, stdout=sys.stderr).returncode
    if status:
        raise DevError(f"`{shlex.join(map(str, command))}` failed with status {status}")


def output(*command: Argument, cwd: Path = ROOT) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        raise DevError(f"`{shlex.join(map(str, command))}` failed:\n{result.stderr.strip()}")
    return result.stdout


def install_once(folder: Path, recipe: str, install: Callable[[], None]) -> Path:
    """Calls `install` unless `folder` was completed from the same recipe. An interrupted install is done again."""
    receipt = folder / ".recipe"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not receipt.exists() or receipt.read_text() != recipe:
            receipt.unlink(missing_ok=True)
            install()
            receipt.write_text(recipe)
    return folder


def write_if_changed(path: Path, content: bytes) -> None:
    """Replaces the file in one step, so that a process which is reading or has mapped it is not disturbed."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(path)


def package_of(file: Path) -> str:
    """The package of the nearest BUCK file, such as //runtime/core. `file` is relative to the root."""
    return "//" + "/".join(next(folder for folder in file.parents if (ROOT / folder / "BUCK").exists()).parts)


def _holds_sources(folder: Path) -> bool:
    is_output = folder.parent == ROOT and folder.name in ("buck-out", "build", "dist")
    is_installed = folder.name == "node_modules" or (folder / "pyvenv.cfg").exists()
    is_hidden = folder.name.startswith((".", "__")) and folder.name != ".github"
    return not (is_output or is_hidden or is_installed)


def source_files() -> list[Path]:
    """Every file of the checkout, committed or not, relative to its root. Links and hidden folders are left out."""
    files = []
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [name for name in folders if _holds_sources(Path(folder, name))]
        files += [path.relative_to(ROOT) for name in names if not (path := Path(folder, name)).is_symlink()]
    return sorted(files)
