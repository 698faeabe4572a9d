import subprocess, sys
from . import bazel
from .host import DevError, say
from .toolchain import setup


def main() -> int:
    command, *rest = sys.argv[1:]
    try:
        setup()
        if command == "test":
            return bazel.call("test", *(rest or ["//...", "--test_tag_filters=-slow"]))
        if command == "build":
            return bazel.call("build", *rest)
        if command == "bazel":
            return bazel.call(*rest)
        if command == "run":
            return bazel.run(*rest)
        if command == "python":
            return subprocess.run([setup().python, *rest], env=bazel.working_tree_environment()).returncode
        return 0
    except DevError as error:
        say(str(error))
        return 1
