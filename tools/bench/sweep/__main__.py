"""Exports each family of torchvision and timm and each base architecture of transformers with a dynamic batch, by
rushlight and by torch.onnx.export, and compares each file with eager PyTorch. A run goes on where the last one stopped.
"""

import argparse
import fnmatch
import functools
import gc
import hashlib
import importlib.metadata
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from ...devkit.host import output
from ..engines import OURS, TITLES
from ..publish import print_and_publish
from . import hugging_face, report, vision
from .exporters import EXPORTERS, attempt
from .isolation import Failure, in_fork
from .records import Record, Verdict
from .subjects import EXAMPLE_BATCH, Candidate, first_that_runs

_PAGE = Path("docs/models.md")
_MOST_SECONDS_TO_BUILD = 30
_OUR_SOURCES = "exir", "runtime", "schema", "src"
_LIBRARIES: dict[str, tuple[Callable[[], list[str]], Callable[[str], Iterable[Candidate]]]] = {
    "torchvision": (vision.torchvision_families, vision.torchvision_candidates),
    "timm": (vision.timm_families, vision.timm_candidates),
    "transformers": (hugging_face.architectures, hugging_face.candidates),
}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench sweep", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="such as 'timm/*' or transformers/bert (default: all)"
    )
    parser.add_argument("--engines", nargs="*", choices=EXPORTERS, default=list(EXPORTERS), help="(default: both)")
    parser.add_argument("--failed", action="store_true", help="also try again what was refused or wrong")
    parser.add_argument("--unbuilt", action="store_true", help="also try again what did not build")
    parser.add_argument("--again", action="store_true", help="try again whatever came of it before")
    parser.add_argument("--publish", action="store_const", const=_PAGE, help=f"write the counts into {_PAGE}")
    parser.add_argument("--cache", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.all = [f"{library}/{name}" for library, (names, _) in _LIBRARIES.items() for name in names()]
    if unknown := [pattern for pattern in options.patterns if not fnmatch.filter(options.all, pattern)]:
        parser.error(f"no architecture matches {', '.join(unknown)}: their names are such as {options.all[0]}")
    if options.publish and options.patterns != ["*"]:
        parser.error("--publish needs all architectures")
    return options


def _due(record: Record, options: argparse.Namespace) -> list[str]:
    if options.again or (options.unbuilt and record.unbuilt):
        return list(options.engines)
    settled = [name for name, result in record.results.items() if result.verdict is Verdict.RIGHT or not options.failed]
    return [] if record.unbuilt else [engine for engine in options.engines if engine not in settled]


def _version(engine: str) -> str:
    if engine == OURS:
        commit = output("git", "log", "-1", "--format=%h", "--", *_OUR_SOURCES).strip()
        return f"{commit}-dirty" if output("git", "status", "--porcelain", "--", *_OUR_SOURCES) else commit
    return importlib.metadata.version(engine)


def _warm_up(engines: Iterable[str]) -> None:
    """Imports and tables are paid for once, and not in each fork."""
    model = first_that_runs(hugging_face.candidates("bert")).model
    for engine in engines:
        with tempfile.TemporaryDirectory() as folder:
            EXPORTERS[engine](model, {"input_ids": torch.ones(EXAMPLE_BATCH, 4, dtype=torch.int64)}, Path(folder))
    # A collection would touch, and so copy, every page that a fork inherits.
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def _try(name: str, versions: dict[str, str]) -> Record:
    # The exporters print a great deal, from C++ too.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    library, architecture = name.split("/")
    subject = first_that_runs(_LIBRARIES[library][1](architecture))
    results = {engine: attempt(EXPORTERS[engine], subject, version) for engine, version in versions.items()}
    return Record("", subject.fingerprint(), list(subject.example), results)


def main() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    torch.set_num_threads(1)  # A fork has no other.
    options = _parse()
    folder = options.cache / "sweep"
    names = [name for name in options.all if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    # In this order, the part of a sweep that is done is a fair sample.
    names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    versions = {engine: _version(engine) for engine in options.engines}
    due = {name: engines for name in names if (engines := _due(Record.load(folder, name), options))}
    if due:
        _warm_up({engine for engines in due.values() for engine in engines})
    for index, (name, engines) in enumerate(due.items(), 1):
        job = functools.partial(_try, name, {each: versions[each] for each in engines})
        try:
            record = in_fork(job, _MOST_SECONDS_TO_BUILD)
        except Failure as failure:
            record = Record(unbuilt=str(failure))
        if (earlier := Record.load(folder, name)).fingerprint == record.fingerprint:
            record.results = earlier.results | record.results
        record.save(folder, name)
        said = [f"{engine} {result.verdict}, {result.detail}" for engine, result in record.results.items()]
        lines = [text.partition("\n")[0][:200] for text in said or [f"not built, {record.unbuilt}"]]
        print(f"{index}/{len(due)} {name}: {'; '.join(lines)}", file=sys.stderr)
    _conclude({name: Record.load(folder, name) for name in sorted(names)}, options.publish)


def _conclude(records: dict[str, Record], page: Path | None) -> None:
    parts = [report.counts(records, EXPORTERS), report.versions(records)]
    parts += ["## What rushlight refuses", report.failures(records, OURS, [Verdict.REFUSED])]
    for engine in EXPORTERS:
        parts += [f"## What is wrong in {TITLES[engine]}", report.failures(records, engine, [Verdict.WRONG])]
    print_and_publish(page, *parts, "## What was not built", report.unbuilt(records))
    if any(OURS in record.results and record.results[OURS].verdict is Verdict.WRONG for record in records.values()):
        sys.exit("a file of rushlight's is wrong")


if __name__ == "__main__":
    main()
