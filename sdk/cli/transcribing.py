"""`rushlight transcribe`: from a recording to its text or subtitles."""

import re
import sys
from pathlib import Path
from typing import Any

import typer

from rushlight import tasks
from rushlight.schema.container import view_of
from rushlight.sdk.cli import targets
from rushlight.sdk.cli.messages import progress
from rushlight.sdk.cli.output import write

_SUFFIXES = {".txt": "text", ".srt": "srt", ".vtt": "vtt", ".json": "json"}
# How each format starts. Plain text has no mark, so for it the name must do.
_STARTS = {"text": rb"[^\0]*\Z", "srt": rb"\d+\r?\n[\d:,]+ --> ", "vtt": rb"WEBVTT", "json": rb'\{"text": '}


def transcribe(
    model: Path,
    data: list[Path] | None,
    threads: int | None,
    recording: Path,
    output: Path | None,
    kind: str | None,
    options: dict[str, Any],
) -> None:
    kind = kind or (_SUFFIXES.get(output.suffix.lower()) if output else "text")
    if kind is None:
        raise typer.BadParameter(f"give --format, or a name that ends in {', '.join(_SUFFIXES)}", param_hint="'-o'")
    targets.check([(output, targets.Kind("a transcript", _is_transcript))], [model, recording, *(data or [])])
    task = tasks.load(model, threads=threads, data=data)
    source = getattr(sys.stdin, "buffer", b"") if str(recording) == "-" else recording
    with progress("Transcribing") as advance:
        content = task.transcribe(source, progress=advance, **options).format(kind)
    if output:
        write(output, content.encode())
    elif kind != "text" and hasattr(sys.stdout, "buffer"):  # These formats are UTF-8, whatever the locale.
        sys.stdout.buffer.write(content.encode())
    else:
        sys.stdout.write(content)


def _is_transcript(path: Path) -> bool:
    kinds = [kind for kind in _STARTS if kind != "text" or path.suffix.lower() == ".txt"]
    return any(re.match(_STARTS[kind], view_of(path)) for kind in kinds)
