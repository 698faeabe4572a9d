"""tools/dev lint: formatters and linters on all code, type checkers and clang-tidy on all but tests, and actionlint."""

import json
import platform
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from . import bazel
from .host import CACHE, ROOT, Argument, DevError, package_of, say, source_files
from .imports import import_paths
from .npm import PACKAGE, biome, check_types
from .packages import DEV, conda_packages, debian_packages
from .rust import CRATE, cargo

# No build here compiles these systems' folders, so they are checked with flags of their own.
_OTHER_SYSTEMS = {
    "bare": [],
    "wasm": ["-D__builtin_wasm_memory_size(...)=0UL", "-D__builtin_wasm_memory_grow(...)=0UL"],
    # Debian's headers are older than those of the build, and lack two names.
    "windows": [
        "--target=x86_64-w64-mingw32",
        "-D_WIN32_WINNT=0x0A00",
        "-DEfficiencyClass=Reserved[0]",
        "-DFileRenameInfoEx=FileRenameInfo",
    ],
}


def _files_under(paths: Sequence[Path]) -> list[Path]:
    roots = [path.resolve() for path in paths] or [ROOT]
    for root in roots:
        if not root.exists() or not root.is_relative_to(ROOT):
            raise DevError(f"{root} is not a file or folder of this checkout")
    return [file for file in source_files() if any((ROOT / file).is_relative_to(root) for root in roots)]


def _is_test(file: Path) -> bool:
    return "tests" in file.parts or file.name.startswith("test_")


def _tool(name: str, *arguments: Argument) -> Callable[[Sequence[Path]], int]:
    return lambda files: subprocess.run([DEV.folder / "bin" / name, *arguments, *files], cwd=ROOT).returncode


def _mypy(files: Sequence[Path]) -> int:
    return _tool("mypy", "--no-error-summary", f"--cache-dir={CACHE}/mypy")(import_paths(files))


def _clang_tidy(files: Sequence[Path]) -> int:
    targets = sorted({f"{package_of(file)}:all" for file in files})
    return bazel.call("build", "--keep_going", "--ui_event_filters=-info", "--output_groups=clang_tidy", *targets)


def _clang_tidy_for(system: str) -> Callable[[Sequence[Path]], int]:
    def check(_: Sequence[Path]) -> int:
        if system == "windows":
            debian_packages("g++-mingw-w64-x86-64-posix")  # For its headers.
        groups = json.loads((ROOT / "tools/rules/flags.json").read_text())
        flags = [*groups["common"], *groups["runtime"], f"-I{ROOT}", *_OTHER_SYSTEMS[system]]
        sources = sorted((ROOT / "runtime/platform" / system).glob("*.cpp"))
        return _tool("clang-tidy", "--quiet", *sources, "--", *flags)([])

    return check


def _actionlint(files: Sequence[Path]) -> int:
    if platform.machine() != "x86_64":
        say("the workflows are not checked here: actionlint is installed only on x86-64")
        return 0
    return subprocess.run([conda_packages("actionlint") / "bin/actionlint", *files], cwd=ROOT).returncode


def lint(paths: Sequence[Path], *, fix: bool) -> int:
    files = _files_under(paths)
    python = [file for file in files if file.suffix in (".py", ".pyi") or file == Path("tools/dev")]
    cxx = [file for file in files if file.suffix in (".c", ".cpp", ".h", ".hpp")]
    rust = [file for file in files if file.is_relative_to(CRATE) and file.suffix in (".rs", ".toml", ".lock")]
    scripts = [file for file in files if file.suffix in (".js", ".mjs", ".ts")]
    checks = [
        ("ruff format", _tool("ruff", "format", "--quiet", *([] if fix else ["--diff"])), python),
        ("ruff check", _tool("ruff", "check", "--quiet", *(["--fix"] if fix else [])), python),
        ("clang-format", _tool("clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"])), cxx),
        ("rustfmt", lambda _: cargo("fmt", *([] if fix else ["--check"])), rust),
        ("clippy", lambda _: cargo("clippy", "--quiet", "--locked", "--", "--deny=warnings"), rust),
        ("biome", lambda files: biome("check", *(["--write"] if fix else []), *files), scripts),
        ("tsc", lambda _: check_types(), [file for file in scripts if file.is_relative_to(PACKAGE / "src")]),
        ("mypy", _mypy, [file for file in python if not _is_test(file)]),
        ("clang-tidy", _clang_tidy, [file for file in cxx if not _is_test(file)]),
        *(
            (f"clang-tidy for {name}", _clang_tidy_for(name), [file for file in cxx if file.parent.name == name])
            for name in _OTHER_SYSTEMS
        ),
        ("actionlint", _actionlint, [file for file in files if file.is_relative_to(".github/workflows")]),
    ]
    failed = [name for name, check, subjects in checks if subjects and check(subjects)]
    count = len(python + cxx + rust + scripts)
    say(f"lint failed: {', '.join(failed)}" if failed else f"lint found nothing in {count} files")
    return int(bool(failed))
