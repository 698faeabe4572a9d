"""Races `rushlight serve` against llama-server on SmolLM2-135M, or looks for wrong replies and leaks under load."""

import sys
from pathlib import Path

from ..machine import describe
from ..options import Parser, positive
from ..publish import print_and_publish, publish
from ..text.files import Cache
from ..text.llama_cpp import LlamaCpp
from . import race, soak


def main() -> None:
    parser = Parser("serve", __doc__, Path("docs/serving.md"))
    parser.set_defaults(seconds=90)
    add = parser.add_argument
    add("--threads", type=positive, default=2, help="(default: %(default)s)")
    kind = parser.add_mutually_exclusive_group(required=True).add_argument
    kind("--llama-cpp", type=Path, metavar="DIR", help="race the llama-server in this folder, built for this processor")
    kind("--soak", type=positive, metavar="SECONDS", help=f"send {soak.CLIENTS} clients for so long")
    options = parser.parse()
    cache = Cache(options.cache / "text")
    if options.soak:
        outcome = soak.soak(cache.our_file("int8"), options.threads, options.soak)
        print(outcome.report())
        if not outcome.is_sound:
            sys.exit(f"expected right replies, nothing held, and growth within {soak.MOST_GROWTH:.0%}")
        publish(options.publish, outcome.report(), option="--soak")
        return
    if missing := [name for name in ("llama-server", "llama-quantize") if not (options.llama_cpp / name).is_file()]:
        parser.error(f"expected llama.cpp's programs in {options.llama_cpp}, which lacks {', '.join(missing)}")
    rival = options.llama_cpp / "llama-server", cache.their_file(LlamaCpp(options.llama_cpp), "Q8_0")
    prose = [token for window in cache.windows() for token in window]
    figures = race.race(cache.our_file("int8"), *rival, prose, options.threads, options.limits)
    print_and_publish(options.publish, figures, describe())


if __name__ == "__main__":
    main()
