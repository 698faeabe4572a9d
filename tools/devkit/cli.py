"""The command line of tools/dev."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from . import bazel
from .affected import affected_tests
from .fuzz import fuzz
from .host import CACHE, ROOT, DevError, say
from .lint import lint
from .packages import DEV, NO_TELEMETRY, PEERS, PythonEnvironment, conda_packages
from .results import count, read_report, write_report
from .selection import Shard, choose
from .small import SIMD_TARGETS, selection_options
from .testing import run_jobs
from .toolchain import setup
from .variants import VARIANTS


def _parser(command: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"tools/dev {command}", description=_COMMANDS[command].__doc__, allow_abbrev=False)


def _run_python(environment: PythonEnvironment, arguments: Sequence[str], *, cwd: Path | None = None) -> int:
    variables = bazel.working_tree_environment() | NO_TELEMETRY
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
    return _run_python(DEV, ["-m", "tools.demo.export"], cwd=ROOT)


def _conclude(suites: Sequence[Element], junit: Path | None) -> int:
    if junit:
        write_report(junit, suites)
    tally = count(suites)
    print(f"tests: {tally}")
    return int(tally.failed > 0)


def _test(arguments: list[str]) -> int:
    """Build and run tests. Options that are not listed here go to Bazel, written as --name=value."""
    parser = _parser("test")
    parser.add_argument("targets", nargs="*", help="labels or patterns, such as //runtime/... (default: all)")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="run only the I-th of N parts, counted from 1")
    parser.add_argument("--affected", metavar="REV", help="run only what the changes since this commit can reach")
    tier = parser.add_mutually_exclusive_group()
    tier.add_argument("--slow", action="store_true", help="run the slow tier instead of the quick one")
    tier.add_argument("--variant", choices=VARIANTS, help="build and run the quick tests in another way")
    parser.add_argument("--junit", metavar="FILE", type=Path, help="write a JUnit report")
    parser.add_argument("--list", action="store_true", help="print the targets and run nothing")
    options, for_bazel = parser.parse_known_intermixed_args(arguments)
    shard, patterns = Shard.parse(options.shard), options.targets or ["//..."]

    tests = bazel.find_tests(patterns)
    jobs = choose(tests, slow=options.slow, variant=options.variant, named=patterns)
    if not jobs:
        scope = f"variant {options.variant}" if options.variant else "slow tier" if options.slow else "quick tier"
        raise DevError(f"no test of the {scope} matches {' '.join(patterns)}")
    if options.affected:
        tests = affected_tests(tests, options.affected)
    jobs = shard.of(job for job in jobs if job.target in tests)
    if options.list:
        for job in jobs:
            print(job)
        return 0
    suites, status = run_jobs(jobs, tests, for_bazel)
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
    return bazel.run("//test_models:regenerate", str(parser.parse_args(arguments).folder.absolute()))


def _lint(arguments: list[str]) -> int:
    """Run ruff, clang-format, mypy, clang-tidy and actionlint."""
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
    """Race rushlight against other engines. Other races: quantized, xnnpack, text, training and exporting."""
    race, options = "".join(arguments[:1]), arguments[1:]
    if race == "text" and not any(option.startswith(("--llama-cpp", "-h", "--help")) for option in options):
        setup()
        options.append(f"--llama-cpp={conda_packages('llama.cpp') / 'bin'}")
    if race in ("quantized", "xnnpack", "text"):
        return _run_python(PEERS, ["-m", f"tools.bench.{race}", f"--cache={CACHE}/bench", *options], cwd=ROOT)
    if race in ("training", "exporting"):
        return _run_python(DEV if race == "training" else PEERS, ["-m", f"tools.bench.{race}", *options], cwd=ROOT)
    command = ["-m", "tools.bench", f"--cache={CACHE}/bench", *arguments]
    if {"-h", "--help"} & set(arguments):
        # The help should not cost the several gigabytes of the peers' environment.
        setup()
        return subprocess.run([DEV.python, *command], cwd=ROOT).returncode
    probe = bazel.program("//tools/bench:fma_peak")
    return _run_python(PEERS, [*command, f"--probe={probe}"], cwd=ROOT)


def _python(arguments: list[str]) -> int:
    """Run Python with rushlight imported from the checkout. With --peers first, in the peers' environment."""
    return _run_python(PEERS, arguments[1:]) if arguments[:1] == ["--peers"] else _run_python(DEV, arguments)


def _build(arguments: list[str]) -> int:
    """Build targets. Options that are not listed here go to Bazel, written as --name=value."""
    parser = _parser("build")
    parser.add_argument("targets", nargs="*", help="labels or patterns (default: all)")
    parser.add_argument(
        "--program", action="append", type=Path, metavar="FILE", help="keep only this file's operators; can be repeated"
    )
    parser.add_argument("--simd", choices=SIMD_TARGETS, help="on x86-64, compile for this instruction set alone")
    options, for_bazel = parser.parse_known_intermixed_args(arguments)
    setup()
    selection = selection_options(options.program or [], options.simd)
    return bazel.call("build", *selection, *for_bazel, *(options.targets or ["//..."]))


def _run(arguments: list[str]) -> int:
    """Build a program and run it."""
    parser = _parser("run")
    parser.add_argument("target")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    return bazel.run(options.target, *options.arguments)


def _bazel(arguments: list[str]) -> int:
    """Run any Bazel command, such as query or shutdown."""
    return bazel.call(*arguments)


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
    "run": _run,
    "bazel": _bazel,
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
