"""Races faster-whisper on whisper-tiny, from an MP3 file to its text, and counts the word errors of both."""

import importlib.metadata
import statistics
import sys
from pathlib import Path

from ..machine import describe
from ..options import Parser
from ..publish import print_and_publish, table
from ..rounds import Limits, speed, take_rounds
from ..worker import in_new_process
from .contestants import CONTESTANTS, MODES, TIMED, prepare, turn


def _race(folder: Path, mode: str, threads: int, limits: Limits) -> list[list[object]]:
    print(f"racing in {mode} with threads={threads}", file=sys.stderr)

    def play() -> dict[str, float]:
        ours, theirs = (in_new_process(turn, engine, folder, mode, threads) for engine in CONTESTANTS)
        return ours | theirs

    pairs = {work: (f"rushlight {work}", f"faster-whisper {work}") for work in TIMED}
    times = take_rounds(play, pairs.values(), limits)
    rows: list[list[object]] = []
    for work, pair in pairs.items():
        rates = [f"{1 / statistics.geometric_mean(times[name]):.0f}" for name in pair]
        rows.append([threads, mode, work, *rates, speed(*(times[name] for name in pair))])
    return rows


def main() -> None:
    parser = Parser("speech", __doc__, Path("docs/speech.md"))
    parser.add_threads([2])
    parser.add_argument(
        "--export-only", action="store_true", help="export and count errors, which needs no idle machine"
    )
    parser.set_defaults(seconds=50)
    options = parser.parse()
    folder = options.cache / "speech"
    rival = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("faster-whisper", "ctranslate2"))
    errors = prepare(folder, rival)
    if options.export_only:
        print(errors)
        return
    rows = [row for n in options.threads for mode in MODES for row in _race(folder, mode, n, options.limits)]
    speeds = table(["Threads", "", "", *(f"{name}, × real time" for name in CONTESTANTS), "Speed"], rows, labels=3)
    print_and_publish(options.publish, speeds, errors, f"{describe()} The rival is {rival}.")


if __name__ == "__main__":
    main()
