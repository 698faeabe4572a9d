"""Prints how PyTorch's OpInfo entries fare, with the reason for each that does not match. Argument: [PATTERN]."""

import collections
import re
import sys

from rushlight.exir.tests.conformance.opinfo import Verdict, entries, judge


def main(pattern=""):
    counts = collections.Counter()
    for name in sorted(name for name in entries() if re.search(pattern, name)):
        outcome = judge(name)
        counts[outcome.verdict] += 1
        if outcome.verdict is not Verdict.MATCHES:
            print(f"{name}: {outcome.verdict.name}: {' '.join(outcome.detail.split()):.200}", flush=True)
    for verdict in Verdict:
        print(counts[verdict], verdict.value)


if __name__ == "__main__":
    main(*sys.argv[1:])
