"""tools/dev test."""

import fnmatch
import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from xml.etree.ElementTree import Element

from . import arm_node, browsers, variants
from .build_tool import BuildTool
from .host import CACHE
from .packages import BUILDGRID, NO_TELEMETRY, PEERS, debian_program
from .results import Job, suites_of

# Bazel hides the environment from tests. Slow ones need these to reach the model hub and the package registries,
# and to build as the user would.
_INHERITED = (
    "HF_*",
    "PIP_*",
    "SSL_*",
    "*_CA_BUNDLE",
    "*_PROXY",
    "CMAKE_*",
    "CCACHE_*",
    "CARGO_*",
    "RUSTUP_*",
    "NPM_*",
    "NODE_*",
    "RUSHLIGHT_*",
    "HOME",
    "PATH",
)
# A test with one of these labels needs the program, and Debian package, of that name.
_PROGRAMS = "cmake", "espeak-ng", "pkg-config"


def _slow_options() -> list[str]:
    inherited = [name for name in os.environ if any(fnmatch.fnmatch(name.upper(), p) for p in _INHERITED)]
    fixed = {**NO_TELEMETRY, "XDG_CACHE_HOME": CACHE.parent}
    variables = [*sorted(inherited), *(f"{name}={value}" for name, value in fixed.items())]
    # Each slow test can use every core, so side by side they would only run out of time.
    return ["--local_test_jobs=1", *(f"--test_env={variable}" for variable in variables)]


def _bazel_options_for(labels: Collection[str]) -> list[str]:
    """Installs what tests with these labels need. Only slow tests need anything, and Bazel runs those."""
    for environment in (PEERS, BUILDGRID):
        if environment.name in labels:
            environment.install()
    for program in _PROGRAMS:
        if program in labels:
            debian_program(program, program)
    for name in browsers.BROWSERS:
        if name in labels:
            browsers.install(name)
    if "arm-node" in labels:
        arm_node.install()
    for name, variant in variants.VARIANTS.items():
        if name in labels:
            variant.settings()
    return _slow_options() if "slow" in labels else []


def run_jobs(
    tool: BuildTool,
    jobs: Sequence[Job],
    labels: Mapping[str, Collection[str]],
    *,
    arguments: Sequence[str],
    gtest_filter: str | None,
    options: Sequence[str],
) -> tuple[list[Element], int]:
    """Returns a JUnit suite for each job, and the tool's worst status."""
    variables = {"GTEST_FILTER": gtest_filter} if gtest_filter else {}
    suites, worst = [], 0
    for variant, group in itertools.groupby(jobs, lambda job: job.variant):
        batch = list(group)
        targets = [job.target for job in batch]
        needs = _bazel_options_for({label for target in targets for label in labels[target]})
        outcomes, status = tool.test(
            targets, arguments, variables, [*needs, *variants.bazel_options(variant), *options]
        )
        suites += suites_of(batch, outcomes)
        worst = max(worst, status)
    return suites, worst
