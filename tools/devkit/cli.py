"""The command line of tools/dev."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from . import bazel
from .affected import affected_tests
from .build_tool import choose_tool, has_buck2
from .fuzz import fuzz
from .host import CACHE, ROOT, DevError, say, write_if_changed
from .imports import IMPORT_ROOT, write_import_tree
from .lint import lint
from .packages import DEV, NO_TELEMETRY, PEERS, PythonEnvironment
from .packaging import KINDS
from .results import Job, count, read_report, write_report
from .rust import cargo
from .selection import Shard, choose
from .small import SIMD_TARGETS, selection_settings
from .testing import run_jobs
from .toolchain import setup
from .variants import VARIANTS


def _parser(command: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"tools/dev {command}", description=_COMMANDS[command].__doc__, allow_abbrev=False)


def _build_extension() -> None:
    """Builds the extension into the checkout, beside the modules that import it."""
    extension = choose_tool().build_file("//runtime/bindings/python:_native")
    write_if_changed(ROOT / "runtime/bindings/python/_native.so", extension.read_bytes())
    write_import_tree()


def _run_python(environment: PythonEnvironment, arguments: Sequence[str], *, cwd: Path | None = None) -> int:
    _build_extension()
    variables = {**os.environ, **NO_TELEMETRY, "PYTHONPATH": str(IMPORT_ROOT)}
    environment.install()
    return subprocess.run([environment.python, *arguments], env=variables, cwd=cwd).returncode


def _setup(arguments: list[str]) -> int:
    """Install the tools. Every other command does this too, when it has to."""
    parser = _parser("setup")
    parser.add_argument("--peers", action="store_true", help="also install the engines that rushlight is compared with")
    options = parser.parse_args(arguments)
    setup()
    if options.peers:
        PEERS.install()
    say(f"ready; the tools are in {CACHE}")
    return 0


def _demo(arguments: list[str]) -> int:
    """Export a small model, run it without torch, and show the agreement and the speed."""
    _parser("demo").parse_args(arguments)
    say("building the runtime, then exporting a model; the first time, this takes a few minutes")
    return _run_python(DEV, ["-m", "tools.demo.export"], cwd=ROOT)


def _conclude(suites: Sequence[Element], junit: Path | None) -> int:
    if junit:
        write_report(junit, suites)
    tally = count(suites)
    print(f"tests: {tally}")
    return int(tally.failed > 0)


def _runnable(jobs: list[Job], labels: dict[str, set[str]]) -> list[Job]:
    """Leaves out the tests of Buck2 where it is absent, since no registry has it."""
    left_out = [] if has_buck2() else [job for job in jobs if "buck2" in labels[job.target]]
    for job in left_out:
        say(f"leaving out {job}, which needs buck2 on the PATH")
    return [job for job in jobs if job not in left_out]


def _test(arguments: list[str]) -> int:
    """Build and run tests. Options that are not listed here go to the build tool, written as --name=value."""
    parser = _parser("test")
    parser.add_argument("targets", nargs="*", help="labels or patterns, such as //runtime/... (default: all)")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="run only the I-th of N parts, counted from 1")
    parser.add_argument("--affected", metavar="REV", help="run only what the changes since this commit can reach")
    tier = parser.add_mutually_exclusive_group()
    tier.add_argument("--slow", action="store_true", help="run the slow tier instead of the quick one")
    tier.add_argument("--variant", choices=VARIANTS, help="build and run the quick tests in another way")
    parser.add_argument("--junit", metavar="FILE", type=Path, help="write a JUnit report")
    parser.add_argument("--list", action="store_true", help="print the targets and run nothing")
    parser.add_argument("--test_arg", action="append", default=[], metavar="ARG", help="an argument for each test")
    parser.add_argument("--test_filter", metavar="NAME", help="run only the gtest cases that match")
    options, for_tool = parser.parse_known_intermixed_args(arguments)
    shard, patterns = Shard.parse(options.shard), options.targets or ["//..."]

    scope = f"variant {options.variant}" if options.variant else "slow tier" if options.slow else "quick tier"
    tool = choose_tool(bazel_only=f"the {scope}" if options.slow or options.variant else None, options=for_tool)
    tests = tool.find_tests(patterns)
    jobs = choose(tests, slow=options.slow, variant=options.variant, named=patterns)
    if not jobs:
        raise DevError(f"no test of the {scope} matches {' '.join(patterns)}")
    if options.affected:
        tests = affected_tests(tests, tool.graph(), options.affected)
    # Sharding comes first, so that machines with and without Buck2 deal the targets alike.
    jobs = _runnable(shard.of(job for job in jobs if job.target in tests), tests)
    if options.list:
        for job in jobs:
            print(job)
        return 0
    if tool is not bazel and any("slow" in tests[job.target] for job in jobs):
        tool = choose_tool(bazel_only="the slow tests")
    suites, status = run_jobs(
        tool, jobs, tests, arguments=options.test_arg, gtest_filter=options.test_filter, options=for_tool
    )
    return _conclude(suites, options.junit) or status


def _merge(arguments: list[str]) -> int:
    """Merge the JUnit reports of shards into one."""
    parser = _parser("merge")
    parser.add_argument("reports", nargs="+", type=Path, help="files written by tools/dev test --junit")
    parser.add_argument("--junit", metavar="FILE", type=Path, required=True, help="the report to write")
    options = parser.parse_args(arguments)
    return _conclude([suite for report in options.reports for suite in read_report(report)], options.junit)


def _regenerate(arguments: list[str]) -> int:
    """Export the test models into a folder."""
    parser = _parser("regenerate")
    parser.add_argument("folder", metavar="DIR", type=Path)
    return choose_tool().run("//test_models:regenerate", str(parser.parse_args(arguments).folder.absolute()))


def _lint(arguments: list[str]) -> int:
    """Run ruff, clang-format, rustfmt, clippy, Biome, mypy, tsc, clang-tidy and actionlint."""
    parser = _parser("lint")
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: the whole checkout)")
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's fixes")
    options = parser.parse_intermixed_args(arguments)
    setup()
    return lint(options.paths, fix=options.fix)


def _fuzz(arguments: list[str]) -> int:
    """Fuzz the loader, the executor and the kernels with libFuzzer, under ASan and UBSan."""
    parser = _parser("fuzz")
    parser.add_argument("--seconds", type=int, default=1800, help="how long to go on; 0 is for ever (default: 1800)")
    return fuzz(parser.parse_args(arguments).seconds)


def _bench(arguments: list[str]) -> int:
    """Race peers; or: quantized xnnpack detection text t5 tasks speech serve training exporting sweep web windows."""
    race, options = "".join(arguments[:1]), arguments[1:]
    if race == "quantized":
        options.append(f"--cpuid-mask={choose_tool().build_file('//tools/bench:cpuid_mask')}")
    if race == "text":
        options.append(f"--probe={choose_tool().build_file('//tools/bench:read_peak')}")
    if race in (
        "quantized",
        "xnnpack",
        "detection",
        "text",
        "t5",
        "tasks",
        "speech",
        "serve",
        "sweep",
        "web",
        "windows",
    ):
        module = "text.t5" if race == "t5" else race
        return _run_python(PEERS, ["-m", f"tools.bench.{module}", f"--cache={CACHE}/bench", *options], cwd=ROOT)
    if race in ("training", "exporting"):
        return _run_python(DEV if race == "training" else PEERS, ["-m", f"tools.bench.{race}", *options], cwd=ROOT)
    command = ["-m", "tools.bench", f"--cache={CACHE}/bench", *arguments]
    if {"-h", "--help"} & set(arguments):
        # The help should not cost the several gigabytes of the peers' environment.
        setup()
        return subprocess.run([DEV.python, *command], cwd=ROOT).returncode
    probe = choose_tool().build_file("//tools/bench:fma_peak")
    return _run_python(PEERS, [*command, f"--probe={probe}"], cwd=ROOT)


def _python(arguments: list[str]) -> int:
    """Run Python with rushlight imported from the checkout. With --peers first, in the peers' environment."""
    return _run_python(PEERS, arguments[1:]) if arguments[:1] == ["--peers"] else _run_python(DEV, arguments)


def _build(arguments: list[str]) -> int:
    """Build targets. Options that are not listed here go to the build tool, written as --name=value."""
    parser = _parser("build")
    parser.add_argument("targets", nargs="*", help="labels or patterns (default: all)")
    parser.add_argument(
        "--program", action="append", type=Path, metavar="FILE", help="keep only this file's operators; can be repeated"
    )
    parser.add_argument("--simd", choices=SIMD_TARGETS, help="on x86-64, compile for this instruction set alone")
    options, for_tool = parser.parse_known_intermixed_args(arguments)
    setup()
    settings = selection_settings(options.program or [], options.simd)
    return choose_tool(options=for_tool).build(options.targets or ["//..."], settings, for_tool)


def _package(arguments: list[str]) -> int:
    """Build a package for another system into a folder, and print its path."""
    parser = _parser("package")
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", metavar="DIR", type=Path)
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    setup()
    for path in KINDS[options.kind](options.folder.absolute()):
        print(path)
    return 0


def _run(arguments: list[str]) -> int:
    """Build a program and run it."""
    parser = _parser("run")
    parser.add_argument("target")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    return choose_tool().run(options.target, *options.arguments)


def _bazel(arguments: list[str]) -> int:
    """Run any Bazel command, such as query or shutdown."""
    return bazel.call(*arguments)


def _cargo(arguments: list[str]) -> int:
    """Run any Cargo command on the chat library, such as build --release."""
    return cargo(*arguments)


_COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "setup": _setup,
    "demo": _demo,
    "test": _test,
    "merge": _merge,
    "regenerate": _regenerate,
    "lint": _lint,
    "fuzz": _fuzz,
    "bench": _bench,
    "python": _python,
    "build": _build,
    "package": _package,
    "run": _run,
    "bazel": _bazel,
    "cargo": _cargo,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/dev",
        usage="%(prog)s COMMAND ...",
        description="\n".join(f"  {name:12}{command.__doc__}" for name, command in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of the above")
    command = _COMMANDS[parser.parse_args(sys.argv[1:2]).command]
    try:
        return command(sys.argv[2:])
    except (DevError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
