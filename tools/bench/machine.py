"""Says what the figures were measured on."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

from .engines import OURS, TITLES


def features() -> set[str]:
    """The words of /proc/cpuinfo, among which are the processor's flags."""
    return set(Path("/proc/cpuinfo").read_text().split())


def describe(engines: Iterable[str] = ()) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", cpuinfo, re.MULTILINE))
    name = fields.get("model name", platform.machine())
    # A virtual machine's name for its processor may leave out the generation.
    family = f" (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else ""
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = next((label for flag, label in vectors.items() if flag in features()), "SSE")
    machine = f"Machine: {name}{family} with {widest}, {len(os.sched_getaffinity(0))} logical cores."
    peers = [f"{TITLES[engine]} {importlib.metadata.version(engine)}" for engine in engines if engine != OURS]
    return f"{machine} Peers: {', '.join(peers)}." if peers else machine
