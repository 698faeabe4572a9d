"""tools/dev test."""

import fnmatch
import os
import tempfile
from collections.abc import Sequence

from . import bazel
from .host import CACHE, ROOT, DevError
from .packages import NO_TELEMETRY, PEERS
from .results import count_cases
from .selection import Shard, in_tier

# Bazel hides the environment from tests. Slow ones need these to reach the model hub and the package registries.
_NETWORK_VARIABLES = ("HF_*", "PIP_*", "SSL_*", "*_CA_BUNDLE", "*_PROXY", "HOME", "PATH")


def _slow_options() -> list[str]:
    inherited = [name for name in os.environ if any(fnmatch.fnmatch(name.upper(), p) for p in _NETWORK_VARIABLES)]
    fixed = {**NO_TELEMETRY, "XDG_CACHE_HOME": CACHE.parent, "RUSHLIGHT_CHECKOUT": ROOT}
    variables = [*sorted(inherited), *(f"{name}={value}" for name, value in fixed.items())]
    # Each slow test can use every core, so side by side they would only run out of time.
    return ["--local_test_jobs=1", *(f"--test_env={variable}" for variable in variables)]


def run_tests(patterns: Sequence[str], shard: Shard, *, slow: bool, list_only: bool, options: Sequence[str]) -> int:
    tests = bazel.find_tests(patterns)
    tier = in_tier(tests, slow=slow, named=patterns)
    if not tier:
        hint = f"; {'leave out' if slow else 'add'} --slow for the other tier" if tests else ""
        raise DevError(f"no test matches {' '.join(patterns)}{hint}")
    targets = shard.of(tier)
    if list_only:
        for target in targets:
            print(target)
        return 0

    labels = {label for target in targets for label in tests[target]}
    if "peers" in labels:
        PEERS.install()
    if "slow" in labels:
        options = [*_slow_options(), *options]
    with tempfile.NamedTemporaryFile("r") as events:
        status = bazel.call("test", f"--build_event_json_file={events.name}", *options, *targets) if targets else 0
        tally = count_cases(targets, events)
    print(f"tests: {tally}")
    return status or int(tally.failed > 0)
