"""Both engines: their files, their word errors, and a timed turn."""

import functools
import inspect
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ...devkit.host import ROOT
from ..engines import ENGINES, OURS
from ..prepare import fill, kept, recipe_of
from ..publish import table
from ..worker import in_new_process
from . import recordings

MODEL = "openai/whisper-tiny"
MODES = "float32", "int8"
# How many of each work's recordings are timed. Word errors are counted in all.
TIMED = {"Clips": 6, "Talks": 2}

# From a recording to its text and its seconds.
Transcribe = Callable[[Path], tuple[str, float]]


def _export(folder: Path, mode: str) -> None:
    from rushlight import tasks

    tasks.export(MODEL, quantize=None if mode == "float32" else mode).save(folder / "model.pte")


def _convert(folder: Path, mode: str) -> None:
    from ctranslate2.converters import TransformersConverter

    converter = TransformersConverter(MODEL, copy_files=["tokenizer.json", "preprocessor_config.json"])
    converter.convert(str(folder / "model"), quantization=mode)


def _ours(folder: Path, mode: str, threads: int) -> Transcribe:
    from rushlight import tasks

    task = tasks.load(folder / mode / "model.pte", threads=threads)

    def transcribe(path: Path) -> tuple[str, float]:
        transcript = task.transcribe(path, language="en")
        return transcript.text, transcript.duration

    return transcribe


def _theirs(folder: Path, mode: str, threads: int) -> Transcribe:
    from faster_whisper import WhisperModel

    model = WhisperModel(str(folder / f"theirs-{mode}/model"), "cpu", compute_type=mode, cpu_threads=threads)

    def transcribe(path: Path) -> tuple[str, float]:
        # With the language given, it need not encode the first window twice.
        segments, info = model.transcribe(str(path), "en", beam_size=1, temperature=0, condition_on_previous_text=False)
        return "".join(segment.text for segment in segments), info.duration

    return transcribe


CONTESTANTS = {"rushlight": _ours, "faster-whisper": _theirs}


def turn(engine: str, folder: Path, mode: str, threads: int) -> dict[str, float]:
    """For each work, the time over the recordings' length."""
    transcribe, times = CONTESTANTS[engine](folder, mode, threads), {}
    transcribe(recordings.path_of(folder / "recordings", "Clips", 0))
    for work, count in TIMED.items():
        began = time.perf_counter()
        length = sum(transcribe(recordings.path_of(folder / "recordings", work, index))[1] for index in range(count))
        times[f"{engine} {work}"] = (time.perf_counter() - began) / length
    return times


def _errors(engine: str, folder: Path, mode: str) -> tuple[int, int]:
    transcribe, source = CONTESTANTS[engine](folder, mode, 2), folder / "recordings"
    works = json.loads((source / "works.json").read_text())
    heard = [transcribe(recordings.path_of(source, work, i))[0] for work in works for i in range(len(works[work]))]
    return recordings.word_errors([text for texts in works.values() for text in texts], heard)


def prepare(folder: Path, rival: str) -> str:
    """Makes what the cache lacks, and gives the table of word errors."""

    def keep(name: str, recipe: str, write: Callable[..., None], *arguments: str) -> None:
        fill(folder / name, recipe, functools.partial(in_new_process, write, folder / name, *arguments))

    sources = {path.name: path.read_text() for path in sorted((ROOT / "tasks/speech").glob("*.py"))}
    recipes = {
        "rushlight": recipe_of(ENGINES[OURS], of_results=True) + "".join(sources.values()),
        "faster-whisper": rival + inspect.getsource(_theirs),
    }
    keep("recordings", speech := inspect.getsource(recordings), recordings.write)
    rows = []
    for mode in MODES:
        print(f"exporting, and counting word errors, in {mode}", file=sys.stderr)
        keep(mode, recipe_of(ENGINES[OURS]) + sources["exporting.py"] + sources["record.py"], _export, mode)
        keep(f"theirs-{mode}", rival, _convert, mode)
        (ours, words), (theirs, _) = (
            kept(folder / f"{name} {mode} errors", recipes[name] + speech, _errors, name, folder, mode)
            for name in CONTESTANTS
        )
        rows.append([mode, *(f"{count} ({count / words:.1%})" for count in (ours, theirs))])
    return table([f"Errors in {words:,} words", *CONTESTANTS], rows, labels=1)
