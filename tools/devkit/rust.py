"""Runs Cargo on the chat library, the one part that is written in Rust."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from .host import CACHE, ROOT, install_once
from .packages import DEV, conda_packages, pinned_version

CRATE = Path("runtime/bindings/chat")
_TARGET = CACHE / "cargo"


def _has_pinned_rust() -> bool:
    """Another release would format, and warn, in another way."""
    if not shutil.which("cargo"):
        return False
    commands = [["cargo", *subcommand, "--version"] for subcommand in ([], ["clippy"], ["fmt"])]
    versions = [subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout for command in commands]
    return all(versions) and versions[0].startswith(f"cargo {pinned_version('rust')} ")


@functools.cache
def _variables() -> dict[str, str]:
    variables = {**os.environ, "CARGO_TARGET_DIR": str(_TARGET)}
    if not _has_pinned_rust():
        DEV.install()
        variables["PATH"] = f"{conda_packages('rust')}/bin{os.pathsep}{variables['PATH']}"
    return variables


def _run(*arguments: str) -> int:
    return subprocess.run(["cargo", *arguments], cwd=ROOT / CRATE, env=_variables()).returncode


def cargo(*arguments: str) -> int:
    """Clones share the compiled dependencies. Cargo goes by the times of files, so it would mistake their sources."""

    def forget_the_last_clone() -> None:
        _TARGET.mkdir(exist_ok=True)
        for profile in ("dev", "release"):
            _run("clean", "--quiet", "--package=rushlight-chat", f"--profile={profile}")

    install_once(_TARGET, str(ROOT), forget_the_last_clone)
    return _run(*arguments)
