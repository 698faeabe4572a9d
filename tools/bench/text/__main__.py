"""Races rushlight against llama.cpp on SmolLM2-135M, and measures the perplexity of the quantized files."""

import argparse
import statistics
import sys
from pathlib import Path

from ..machine import describe_machine
from ..publish import add_publish_option, publish_table
from ..race import in_new_process, positive
from ..report import megabytes, table
from . import llama_cpp, ours, workload
from .workload import Speed

_PAGE = Path("docs/text.md")
_PROMPTS = 4


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench text", description=__doc__)
    parser.add_argument(
        "--llama-cpp", type=Path, metavar="DIR", help="a folder of its programs (default: conda-forge's)"
    )
    parser.add_argument("--threads", type=positive, default=2, help="(default: 2)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each file takes (default: 3)")
    parser.add_argument("--speed-only", action="store_true", help="skip perplexity, which takes most of the time")
    add_publish_option(parser, _PAGE)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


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


def _median(speeds: list[Speed]) -> Speed:
    return Speed(statistics.median(s.prefill for s in speeds), statistics.median(s.decode for s in speeds))


def main() -> None:
    options = _parse_options()
    peer = llama_cpp.LlamaCpp(options.llama_cpp)
    files = _write_files(peer, options.cache / "text")
    windows = in_new_process(workload.windows)

    print("racing", file=sys.stderr)
    turns: dict[str, list[Speed]] = {name: [] for name in files}
    peaks = {}
    for _ in range(options.rounds):
        for mode, type_ in llama_cpp.TYPES.items():
            speed, peaks[mode] = in_new_process(ours.speed_and_peak, files[mode], options.threads, windows[:_PROMPTS])
            turns[mode].append(speed)
            turns[type_].append(peer.speed(files[type_], options.threads))
    speeds = {name: _median(turn) for name, turn in turns.items()}

    perplexities = {}
    if not options.speed_only:
        print("measuring perplexity", file=sys.stderr)
        exact = in_new_process(ours.eager_perplexity, windows)
        for mode in "int8", "int4":
            perplexities[mode] = in_new_process(ours.perplexity, files[mode], windows) / exact - 1
            type_ = llama_cpp.TYPES[mode]
            perplexities[type_] = peer.perplexity(files[type_], options.threads) / exact - 1

    def row(name: str) -> list[str]:
        speed, rival = speeds[name], speeds.get(llama_cpp.TYPES.get(name, ""))
        return [
            f"{'rushlight' if rival else 'llama.cpp'} {name}",
            f"{speed.prefill:.0f}" + (f" ({speed.prefill / rival.prefill:.2f}×)" if rival else ""),
            f"{speed.decode:.0f}" + (f" ({speed.decode / rival.decode:.2f}×)" if rival else ""),
            f"{speed.decode * files[name].stat().st_size / 1e9:.1f}",
            f"{perplexities[name]:+.1%}" if name in perplexities else "",
            megabytes(files[name].stat().st_size),
            megabytes(peaks[name]) if rival else "",
        ]

    header = ["", "Prefill, tokens/s", "Decode, tokens/s", "Decode, GB/s", "Perplexity", "File, MB", "Peak, MB"]
    text = (
        f"- Machine: {describe_machine()}; threads={options.threads}\n\n{table(header, [*map(row, files)], labels=1)}"
    )
    publish_table(text, options.publish)


if __name__ == "__main__":
    main()
