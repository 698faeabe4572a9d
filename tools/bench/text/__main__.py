"""Races rushlight against llama.cpp on SmolLM2-135M, and measures the perplexity of the quantized files."""

import statistics
import sys
from pathlib import Path

from ..machine import describe
from ..options import Parser
from ..publish import megabytes, print_and_publish, table
from ..rounds import Limits, speed, take_rounds
from ..worker import in_new_process
from . import llama_cpp, ours, workload

_PROMPTS = 4
_PHASES = "prefill", "decode"


def _write_files(peer: llama_cpp.LlamaCpp, folder: Path) -> dict[str, Path]:
    """By the name of our mode, or of llama.cpp's type."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for mode, type_ in llama_cpp.TYPES.items():
        print(f"exporting {mode} and {type_}", file=sys.stderr)
        files[mode], files[type_] = folder / f"{mode}.pte", folder / f"{type_}.gguf"
        in_new_process(ours.export, mode, files[mode])
        if type_ == "F32":
            in_new_process(llama_cpp.write_gguf, files[type_])
        else:
            peer.quantize(files["F32"], files[type_], type_)
    return files


def _race(
    peer: llama_cpp.LlamaCpp, files: dict[str, Path], prompts: list[list[int]], threads: int, limits: Limits
) -> tuple[dict[str, list[float]], dict[str, int]]:
    """Each round's seconds for a token, by file and phase, and our peaks. llama-bench can't take shorter turns."""
    peaks = {}

    def play() -> dict[str, float]:
        speeds = {}
        for mode, type_ in llama_cpp.TYPES.items():
            speeds[mode], peaks[mode] = in_new_process(ours.speed_and_peak, files[mode], threads, prompts)
            speeds[type_] = peer.speed(files[type_], threads)
        return {f"{name} {phase}": 1 / getattr(speeds[name], phase) for name in speeds for phase in _PHASES}

    pairs = [(f"{mode} {phase}", f"{type_} {phase}") for mode, type_ in llama_cpp.TYPES.items() for phase in _PHASES]
    return take_rounds(play, pairs, limits), peaks


def main() -> None:
    parser = Parser("text", __doc__, Path("docs/text.md"))
    parser.add_threads([2])
    parser.add_argument(
        "--llama-cpp", type=Path, metavar="DIR", help="a folder of its programs (default: conda-forge's)"
    )
    parser.add_argument("--speed-only", action="store_true", help="skip perplexity, which takes most of the time")
    options = parser.parse()
    if len(options.threads) > 1:
        parser.error("expected one count of threads")
    [threads] = options.threads
    peer = llama_cpp.LlamaCpp(options.llama_cpp)
    files = _write_files(peer, options.cache / "text")
    windows = in_new_process(workload.windows)

    print("racing", file=sys.stderr)
    seconds, peaks = _race(peer, files, windows[:_PROMPTS], threads, options.limits)

    perplexities = {}
    if not options.speed_only:
        print("measuring perplexity", file=sys.stderr)
        exact = in_new_process(ours.eager_perplexity, windows)
        for mode in "int8", "int4":
            perplexities[mode] = in_new_process(ours.perplexity, files[mode], windows) / exact - 1
            type_ = llama_cpp.TYPES[mode]
            perplexities[type_] = peer.perplexity(files[type_], threads) / exact - 1

    def row(name: str) -> list[str]:
        rival, size = llama_cpp.TYPES.get(name), files[name].stat().st_size
        rates = {phase: 1 / statistics.geometric_mean(seconds[f"{name} {phase}"]) for phase in _PHASES}
        ratios = {p: f" ({speed(seconds[f'{name} {p}'], seconds[f'{rival} {p}'])})" if rival else "" for p in _PHASES}
        return [
            f"{'rushlight' if rival else 'llama.cpp'} {name}",
            *(f"{rates[phase]:.0f}{ratios[phase]}" for phase in _PHASES),
            f"{rates['decode'] * size / 1e9:.1f}",
            f"{perplexities[name]:+.1%}" if name in perplexities else "",
            megabytes(size),
            megabytes(peaks[name]) if rival else "",
        ]

    header = ["", "Prefill, tokens/s", "Decode, tokens/s", "Decode, GB/s", "Perplexity", "File, MB", "Peak, MB"]
    print_and_publish(options.publish, table(header, [*map(row, files)], labels=1), f"{describe()} Threads: {threads}.")


if __name__ == "__main__":
    main()
