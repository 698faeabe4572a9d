"""Times SmolLM2-135M, against llama.cpp if you have built it, and measures the perplexity of the quantized files."""

import argparse
import subprocess
import sys
from pathlib import Path

from ..machine import describe
from ..options import Parser
from ..publish import print_and_publish, publish
from ..rounds import take_rounds
from ..worker import in_new_process
from . import conversations, ours
from .files import PROMPTS, Cache
from .llama_cpp import RACED, WITH_IMPORTANCE, LlamaCpp
from .report import PHASES, Race, quality_table, speed_table
from .workload import ANSWER_TOKENS


def _race(
    peer: LlamaCpp | None, files: dict[str, Path], prompts: list[list[int]], threads: int, options: argparse.Namespace
) -> Race:
    """A turn is a whole run of llama-bench, which can't take shorter ones."""
    print(f"racing with threads={threads}", file=sys.stderr)
    peaks, bandwidths = {}, []

    def play() -> dict[str, float]:
        bandwidths.append(float(subprocess.check_output([options.probe, str(threads)])))
        speeds = {}
        for name, path in files.items():
            if peer and name in RACED:
                speeds[name] = peer.speed(path, threads)
            else:
                speeds[name], peaks[name] = in_new_process(ours.speed_and_peak, path, threads, prompts)
        return {f"{name} {phase}": 1 / getattr(speeds[name], phase) for name in speeds for phase in PHASES}

    pairs = [(f"{RACED[name]} {phase}", f"{name} {phase}") for name in files if name in RACED for phase in PHASES]
    seconds = take_rounds(play, pairs, options.limits)
    return Race(threads, seconds, peaks, max(bandwidths))


def _quality(cache: Cache, peer: LlamaCpp | None, files: dict[str, Path]) -> list[str]:
    print("measuring quality", file=sys.stderr)
    scored = {name: path for name, path in files.items() if RACED.get(name, name) != "default"}
    if peer and "int4" in files:
        scored |= {f"{name}, importance matrix": cache.their_file(peer, name, True) for name in WITH_IMPORTANCE}

    def perplexity(name: str) -> float:
        is_theirs = name not in ours.MODES
        return cache.their_perplexity(peer, scored[name]) if peer and is_theirs else cache.our_perplexity(name)

    scores = {name: (path.stat().st_size, perplexity(name)) for name, path in scored.items()}
    parts = [quality_table(scores, cache.eager_perplexity())] if scores else []
    if "default" in files:
        agreement = f"{cache.greedy_agreement()} of {PROMPTS} prompts"
        parts.append(
            f"After {agreement}, the default file's {ANSWER_TOKENS} greedy tokens are transformers' in float32."
        )
    return parts


def _conversations(cache: Cache, peer: LlamaCpp | None, options: argparse.Namespace) -> None:
    our_file, windows = cache.our_file("int8"), cache.windows()
    rival = (peer, cache.their_file(peer, "Q8_0")) if peer else None
    if not options.export_only:
        parts = conversations.race(our_file, rival, windows, max(options.threads), options.limits), describe()
        print(*parts, sep="\n\n")
        publish(options.publish, *parts, option="--conversations")


def main() -> None:
    parser = Parser("text", __doc__, Path("docs/text.md"))
    parser.add_threads()
    add = parser.add_argument
    add("--llama-cpp", type=Path, metavar="DIR", help="race the programs in this folder, built for this processor")
    add("--modes", nargs="+", choices=ours.MODES, default=list(ours.MODES), help="(default: all)")
    add("--conversations", action="store_true", help="race only the engine's own table: int8, at the most --threads")
    add("--speed-only", action="store_true", help="skip perplexity and the greedy tokens")
    add("--export-only", action="store_true", help="export and score the files, which needs no idle machine, and stop")
    add("--probe", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse()
    peer = LlamaCpp(options.llama_cpp) if options.llama_cpp else None
    if peer and (missing := peer.missing_programs()):
        parser.error(f"expected llama.cpp's programs in {peer.programs}, which lacks {', '.join(missing)}")
    if options.publish and (options.speed_only or options.export_only or not peer):
        parser.error("--publish needs --llama-cpp, and can't go with --speed-only or --export-only")

    cache, files = Cache(options.cache / "text"), {}
    if options.conversations:
        _conversations(cache, peer, options)
        return
    for mode in (mode for mode in ours.MODES if mode in options.modes):
        files[mode] = cache.our_file(mode)
        files |= {name: cache.their_file(peer, name) for name in RACED if peer and RACED[name] == mode}
    quality = [] if options.speed_only else _quality(cache, peer, files)
    if options.export_only:
        print(*quality, sep="\n\n")
        return
    races = [_race(peer, files, cache.windows()[:PROMPTS], threads, options) for threads in options.threads]
    sizes = {name: path.stat().st_size for name, path in files.items()}
    print_and_publish(options.publish, speed_table(races, sizes), *quality, describe())


if __name__ == "__main__":
    main()
