"""tools/dev package musl: a runner that needs no other file, as for Alpine."""

import shutil
from pathlib import Path

from . import bazel, variants
from .host import DevError, output
from .toolchain import setup


def package(folder: Path) -> list[Path]:
    options = variants.bazel_options("musl")
    if bazel.call("build", *options, "//runtime/runner:runner"):
        raise DevError("could not build the runner with musl")
    built = Path(output(*setup(), "info", *options, "bazel-bin").strip(), "runtime/runner/runner.bin")
    runner = folder / "rushlight-run"
    shutil.copyfile(built, runner)
    runner.chmod(0o755)
    return [runner]
