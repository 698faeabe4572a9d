"""Says what the figures were measured on."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .engines import OURS


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = next((label for flag, label in vectors.items() if flag in cpuinfo.split()), "SSE")
    return f"{name[1] if name else platform.machine()}, {widest}, {len(os.sched_getaffinity(0))} logical cores"


def describe(engines: Sequence[str], peaks: Mapping[int, float]) -> str:
    peers = [f"{engine} {importlib.metadata.version(engine)}" for engine in engines if engine != OURS]
    rates = [f"{peak / 1e9:.0f} GFLOP/s with threads={threads}" for threads, peak in peaks.items()]
    lines = [
        f"- Machine: {describe_machine()}",
        *([f"- Peak of multiply-adds: {', '.join(rates)}"] if rates else []),
        f"- Peers: {', '.join(peers) or 'none'}",
    ]
    return "\n".join(lines)
