"""tools/dev fuzz."""

from pathlib import Path

from . import bazel
from .host import CACHE, ROOT, output, say
from .packages import debian_packages
from .variants import clang, options_for

_PACKAGE = "//runtime/tests/fuzz"


def fuzz(seconds: int) -> int:
    """The inputs that reached new code are kept, so each call goes on from the last."""
    inputs, findings = CACHE / "fuzz/inputs", CACHE / "fuzz/findings"
    for folder in (inputs, findings):
        folder.mkdir(parents=True, exist_ok=True)
    if status := bazel.run(f"{_PACKAGE}:seeds", str(ROOT / "test_models"), str(inputs)):
        return status

    compiler = clang()
    if not any(Path(output(compiler["CXX"], "-print-runtime-dir").strip()).glob("libclang_rt.fuzzer*")):
        debian_packages("libclang-rt-dev")
    options = options_for("fuzz", compiler | {"SANITIZE": "address,undefined,fuzzer"})
    say(f"an input that fails will be written to {findings}")
    arguments = [str(inputs), f"-max_total_time={seconds}", "-timeout=30", f"-artifact_prefix={findings}/"]
    return bazel.call("run", *options, f"{_PACKAGE}:fuzzer", "--", *arguments)
