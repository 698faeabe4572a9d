"""For tests that use the whole checkout as a user or a developer would."""

import os
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(os.environ["RUSHLIGHT_CHECKOUT"])


def attempt(*command, cwd=None, **variables):
    """Runs a command without the variables that the test's own runner has set."""
    own = ("PYTHON", "TEST_", "RUNFILES_", "XML_OUTPUT_FILE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    # Whether or not Buck2 is installed, since Bazel's cache serves every clone.
    inherited["RUSHLIGHT_BUILD_TOOL"] = "bazel"
    return subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)


def run(*command, cwd=None, **variables):
    result = attempt(*command, cwd=cwd, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def clone(folder):
    """A new repository whose one commit is the working tree, uncommitted changes included."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if name and (CHECKOUT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    run("git", "init", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=folder)
    return folder


def build_with_cmake(source, folder, *options, targets=("all",)):
    run("cmake", "-S", source, "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0))), "--target", *targets)
    return folder


def stripped_size(binary, folder):
    run("strip", "-o", folder / "stripped", binary)
    size = (folder / "stripped").stat().st_size
    print(f"{binary.name}: {size} bytes")
    return size
