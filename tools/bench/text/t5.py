"""Races CTranslate2 on t5-small: the encoder on a source, and then a greedy answer."""

import functools
import importlib.metadata
import inspect
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ..engines import ENGINES, OURS
from ..machine import describe
from ..options import Parser
from ..prepare import fill, recipe_of
from ..publish import milliseconds, publish, table
from ..rounds import Limits, speed, take_rounds
from ..worker import in_new_process
from .workload import prose

MODEL = "google-t5/t5-small"
MODES = "float32", "int8"
# The tokens of a source, and of its answer.
WORKS = {"A sentence": (32, 32), "A page": (512, 64)}
_SOURCES = 6  # The first only warms up.

Answer = Callable[[list[int], int], list[int]]


def _export(folder: Path, mode: str) -> None:
    from ctranslate2.converters import TransformersConverter

    from rushlight import text

    # So that every answer has the same length.
    settings = {"min_new_tokens": max(count for _, count in WORKS.values())}
    program = text.export(MODEL, context=512, settings=settings, quantize=None if mode == "float32" else mode)
    program.save(folder / "model.pte")
    TransformersConverter(MODEL).convert(str(folder / "theirs"), quantization=mode, force=True)


def _sources(length: int) -> list[list[int]]:
    from transformers import AutoTokenizer

    tokenizer, words = AutoTokenizer.from_pretrained(MODEL), prose().split()
    texts = ("translate English to German: " + " ".join(words[i * length :][:length]) for i in range(_SOURCES))
    return [tokenizer(text, truncation=True, max_length=length).input_ids for text in texts]


def _ours(folder: Path, mode: str, threads: int) -> Answer:
    from rushlight import text

    model = text.load(folder / mode / "model.pte", threads=threads)

    def answer(source: list[int], count: int) -> list[int]:
        list(generation := model.generate(source, max_tokens=count, temperature=0, speculate=False))
        return generation.token_ids

    return answer


def _theirs(folder: Path, mode: str, threads: int) -> Answer:
    import ctranslate2

    translator = ctranslate2.Translator(str(folder / mode / "theirs"), compute_type=mode, intra_threads=threads)
    names = json.loads((folder / mode / "theirs/shared_vocabulary.json").read_text())
    ids = {name: index for index, name in enumerate(names)}

    def answer(source: list[int], count: int) -> list[int]:
        lengths = {"min_decoding_length": count, "max_decoding_length": count}
        [result] = translator.translate_batch([[names[token] for token in source]], beam_size=1, **lengths)
        return [ids[name] for name in result.hypotheses[0]]

    return answer


_ENGINES = {"rushlight": _ours, "CTranslate2": _theirs}


def _turn(
    engine: str, folder: Path, mode: str, threads: int, sources: list[list[int]], count: int
) -> tuple[float, list[list[int]]]:
    """The median seconds for a source, and the answers."""
    answer, seconds, answers = _ENGINES[engine](folder, mode, threads), [], []
    for source in sources:
        began = time.perf_counter()
        answers.append(answer(source, count))
        seconds.append(time.perf_counter() - began)
        assert len(answers[-1]) == count, f"{engine} gave {len(answers[-1])} of {count} tokens"
    return statistics.median(seconds[1:]), answers


def _race(folder: Path, mode: str, threads: int, work: str, limits: Limits) -> list[object]:
    print(f"racing {work.lower()} in {mode} with threads={threads}", file=sys.stderr)
    length, count = WORKS[work]
    sources, answers = in_new_process(_sources, length), {}

    def play() -> dict[str, float]:
        times = {}
        for engine in _ENGINES:
            times[engine], answers[engine] = in_new_process(_turn, engine, folder, mode, threads, sources, count)
        return times

    seconds = take_rounds(play, [("rushlight", "CTranslate2")], limits)
    agreed = sum(ours == theirs for ours, theirs in zip(*answers.values(), strict=True))
    times = [milliseconds(statistics.geometric_mean(seconds[engine])) for engine in _ENGINES]
    return [threads, mode, f"{work}: {length} and {count}", *times, speed(*seconds.values()), f"{agreed} of {_SOURCES}"]


def main() -> None:
    parser = Parser("t5", __doc__, Path("docs/text.md"))
    parser.add_threads([2])
    parser.add_argument("--export-only", action="store_true", help="export, which needs no idle machine, and stop")
    options = parser.parse()
    folder, recipe = options.cache / "t5", recipe_of(ENGINES[OURS]) + inspect.getsource(_export)
    for mode in MODES:
        fill(folder / mode, recipe, functools.partial(in_new_process, _export, folder / mode, mode))
    if options.export_only:
        return
    races = itertools.product(options.threads, MODES, WORKS)
    rows = [_race(folder, mode, threads, work, options.limits) for threads, mode, work in races]
    header = ["Threads", "", "Tokens read and written", *(f"{name}, ms" for name in _ENGINES), "Speed", "Same answers"]
    parts = table(header, rows, labels=3), f"{describe()} CTranslate2 {importlib.metadata.version('ctranslate2')}."
    print(*parts, sep="\n\n")
    publish(options.publish, *parts, option="t5")


if __name__ == "__main__":
    main()
