"""`rushlight embed`, `rank` and `classify`. Each works on a part of its input at a time."""

import contextlib
import heapq
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import typer

from rushlight import progress, tasks
from rushlight.errors import Error
from rushlight.sdk.cli import targets
from rushlight.sdk.cli.lines import Lines, open_lines
from rushlight.sdk.cli.messages import say
from rushlight.sdk.cli.output import writing_rows
from rushlight.sdk.report.document import printable
from rushlight.sdk.report.terminal import json_line
from rushlight.tasks.images import SUFFIXES

Result = TypeVar("Result")
# Enough texts to sort by length, and few enough for the progress to move.
_TEXTS, _CHARACTERS, _IMAGES = 512, 2**22, 16


def embed(task: tasks.Task, source: Path, target: Path, options: dict[str, Any], *, truncate: bool) -> None:
    width = task.embed([], **options).shape[1]
    with open_lines(source) as lines, writing_rows(target, (lines.count, width)) as append:
        for _, vectors in _over(lines, task, lambda texts, usage: task.embed(texts, usage=usage, **options), truncate):
            append(vectors)


def rank(
    task: tasks.Task,
    query: str,
    source: Path,
    target: Path | None,
    options: dict[str, Any],
    *,
    top: int,
    truncate: bool,
    json: bool,
) -> None:
    task.rank(query, [], **options)
    with open_lines(source) as lines, contextlib.ExitStack() as stack:
        append = stack.enter_context(writing_rows(target, (lines.count,))) if target else None

        def scored() -> Iterator[tuple[str, float]]:
            for texts, scores in _over(
                lines, task, lambda t, usage: task.rank(query, t, usage=usage, **options), truncate
            ):
                if append:
                    append(scores)
                yield from zip(texts, scores.tolist(), strict=True)

        best = heapq.nlargest(top or lines.count, enumerate(scored(), 1), key=lambda entry: entry[1][1])
    rows = ({"line": number, "score": score, "text": text} for number, (text, score) in best)
    _print(rows, lambda row: [f"{row['score']:.6g}", str(row["line"]), row["text"]], json)
    if len(best) < lines.count:
        say(f"these are the best {len(best)} of {lines.count}: --top 0 prints all")


def classify(task: tasks.Task, sources: list[Path], texts: list[str], *, top: int, truncate: bool, json: bool) -> None:
    task.classify([], truncate=truncate)
    if bool(sources) == bool(texts) or (texts and task.takes_images):
        raise typer.BadParameter(f"expected {'images or folders' if task.takes_images else 'either files or --text'}")
    if task.takes_images:
        answers = _of_images(task, sources, top or None)
    else:
        answers = _of_texts(task, sources, texts, top or None, truncate)
    rows = (row | {"labels": [{"label": label, "score": score} for label, score in best]} for row, best in answers)

    def cells(row: dict[str, Any]) -> list[str]:
        pairs = ((entry["label"], f"{entry['score']:.4f}") for entry in row["labels"])
        return [row["text"] if "text" in row else row["path"], *(cell for pair in pairs for cell in pair)]

    _print(rows, cells, json)


def check_target(target: Path | None, sources: list[Path]) -> None:
    if target is not None and target.suffix.lower() != ".npy":
        raise typer.BadParameter(f"expected a name that ends in .npy, got {target}", param_hint="'--output'")
    targets.check([(target, targets.NPY)], sources)


def image_files(sources: Iterable[Path]) -> list[Path]:
    """A folder stands for the images in it and under it, by name, but for hidden ones such as thumbnails."""
    paths = []
    for source in sources:
        if not source.is_dir():
            paths.append(source)
            continue
        shown = (path for path in source.rglob("*") if not any(p[0] == "." for p in path.relative_to(source).parts))
        files = sorted(path for path in shown if not path.is_dir())
        found = [path for path in files if path.suffix.lower() in SUFFIXES]
        if not found:
            raise Error(f"{source} has no file whose name ends in {', '.join(SUFFIXES)}")
        if others := [path for path in files if path.suffix.lower() not in SUFFIXES]:
            say(f"left out {_counted(len(others), 'file')} with no known image's suffix; the first is {others[0]}")
        paths += found
    return paths


def _of_images(task: tasks.Task, sources: list[Path], top: int | None) -> Iterator[tuple[dict[str, Any], Any]]:
    paths = image_files(sources)
    for start in progress.track(range(0, len(paths), _IMAGES), "Classifying"):
        group = paths[start : start + _IMAGES]
        with warnings.catch_warnings(action="ignore"):  # Pillow's, of large images and odd EXIF data.
            answers = task.classify(group, top=top)
        yield from zip(({"path": str(path)} for path in group), answers, strict=True)


def _of_texts(
    task: tasks.Task, sources: list[Path], given: list[str], top: int | None, truncate: bool
) -> Iterator[tuple[dict[str, Any], Any]]:
    usage = tasks.Usage()
    answers = task.classify(given, top=top, truncate=truncate, usage=usage)
    if any(usage.truncated):
        say(f"a text was cut to the model's {task.context} tokens")
    yield from zip(({"text": text} for text in given), answers, strict=True)
    for source in sources:
        with open_lines(source) as lines:
            parts = _over(lines, task, lambda texts, usage: task.classify(texts, top=top, usage=usage), truncate)
            for number, (text, best) in enumerate((pair for part in parts for pair in zip(*part, strict=True)), 1):
                yield {"path": str(source), "line": number, "text": text}, best


def _over(
    lines: Lines, task: tasks.Task, work: Callable[[list[str], tasks.Usage], Result], truncate: bool
) -> Iterator[tuple[list[str], Result]]:
    """Each part of the lines, with its result. Says which lines were empty or too long."""
    if lines.empty:
        say(f"{lines.name} has {_counted(lines.empty, 'empty line')}, each of which counts as a text")
    if lines.empty_at_end:
        say(f"left out {_counted(lines.empty_at_end, 'empty line')} at the end of {lines.name}")
    if lines.with_returns:
        say(f"{lines.name} has a carriage return inside {_counted(lines.with_returns, 'line')}, which does not end it")
    done, cut, first_cut = 0, 0, 0
    for texts in _parts(progress.track(lines, "Running", lines.count)):
        result = work(texts, usage := tasks.Usage())
        if any(usage.truncated):
            cut, first_cut = cut + sum(usage.truncated), first_cut or done + usage.truncated.index(True) + 1
            if not truncate:
                raise Error(f"line {first_cut} of {lines.name} has more than the model's {task.context} tokens")
        done += len(texts)
        yield texts, result
    if cut:
        say(f"cut {_counted(cut, 'line')} of {lines.name} to {task.context} tokens; the first is line {first_cut}")


def _parts(texts: Iterable[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for text in texts:
        part.append(text)
        size += len(text)
        if len(part) == _TEXTS or size > _CHARACTERS:
            yield part
            part, size = [], 0
    if part:
        yield part


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _print(rows: Iterable[dict[str, Any]], cells: Callable[[dict[str, Any]], list[str]], json: bool) -> None:
    """A line for each row, as it comes: cells between tabs, or an element of one JSON array."""
    for index, row in enumerate(rows):
        print(("," if index else "[") + json_line(row) if json else "\t".join(map(printable, cells(row))))
    if json:
        print("]")
