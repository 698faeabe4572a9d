"""A run as nested spans of modules and operators."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from rushlight.sdk.modules import Record, lineage

_SHOWN = ("instruction", "module", "source")


@dataclass
class Span:
    name: str
    module: str | None
    depth: int
    start_ms: float
    end_ms: float
    instruction: Record | None = None  # None for a module's span


def nest(timeline: Sequence[Record]) -> list[Span]:
    """A span for each instruction, under one for each unbroken stretch of a module. Outer ones come first."""
    spans: list[Span] = []
    open_spans: list[Span] = []
    for record in timeline:
        modules = lineage(record["module"]) if record["module"] else []
        start, end = record["start_ms"], record["start_ms"] + record["time_ms"]
        open_spans = [span for span, module in zip(open_spans, modules, strict=False) if span.module == module]
        for module in modules[len(open_spans) :]:
            open_spans.append(Span(module or "", module, len(open_spans), start, end))
            spans.append(open_spans[-1])
        for span in open_spans:
            span.end_ms = end
        spans.append(Span(record["operator"], record["module"], len(open_spans), start, end, record))
    return spans


def perfetto_trace(timeline: Sequence[Record]) -> bytes:
    """In the JSON trace event format, which Perfetto and Chrome open."""
    events = [
        {
            "name": span.name,
            "cat": "operator" if span.instruction else "module",
            "ph": "X",
            "ts": round(1000 * span.start_ms, 3),
            "dur": round(1000 * (span.end_ms - span.start_ms), 3),
            "pid": 1,
            "tid": 1,
            "args": {key: value for key, value in (span.instruction or {}).items() if key in _SHOWN},
        }
        for span in nest(timeline)
    ]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}).encode()
