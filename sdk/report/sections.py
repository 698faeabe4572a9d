"""What each command's report shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rushlight.sdk.modules import Record, module_label, names_modules
from rushlight.sdk.report import columns as c
from rushlight.sdk.report.document import Column, Section, Table
from rushlight.sdk.units import format_bytes, format_error, format_milliseconds

_EXCERPT = 200


def of_run(report: Record) -> list[Section]:
    values = Column("First values", lambda row: " ".join(map(_short, row["first_values"])))
    outputs = Table("Outputs", [c.NAME, c.TENSOR, values], report["outputs"], ranked=False)
    return [Section(_title(report), [c.inputs_fact(report)], [outputs])]


def _short(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float | complex) else str(value)


def of_cases(report: Record) -> list[Section]:
    verdict = Column("Result", lambda row: "passed" if row["passed"] else "FAILED")
    columns = [Column("Method", "method"), Column("Case", "case", str), Column("Output", "output"), c.ERROR, verdict]
    rows = sorted(report["cases"], key=lambda row: row["passed"])
    facts = [("Tolerance", f"rtol {report['rtol']:g}, atol {report['atol']:g}")]
    return [Section(report["path"], facts, [Table("Test cases", columns, rows)])]


def of_export(report: Record) -> list[Section]:
    checked = "against eager PyTorch" if report["verified"] else "no"
    facts = [("Size", format_bytes(report["bytes"])), ("Backend", report["backend"]), ("Verified", checked)]
    if quantization := report.get("quantization"):
        facts += _quantization_facts(quantization)
    facts += [(method["name"], _signature(method)) for method in report["methods"]]
    if report.get("unfused") == []:
        facts.append(("Left unfused", "nothing"))
    return [Section(report["path"], facts, [*_decisions(quantization), *_unfused(report.get("unfused", ()))])]


def _quantization_facts(report: Record) -> list[tuple[str, str]]:
    error = f"{report['mode']}, off by {report['error']:.2g} of"
    if report["max_error"] is None:
        facts = [("Quantized", f"{error} the largest output")]
    else:
        facts = [("Quantized", f"{error} an output's norm, of {report['max_error']:g} allowed")]
        counts = Counter(report["formats"].values()).most_common()
        facts += [("Checked on", report["checked_on"]), ("Modules", ", ".join(f"{n} {name}" for name, n in counts))]
    lists = {"Equalized": report["equalized"], "Left in float": report["left_in_float"]}
    return facts + [(title, _excerpt(", ".join(modules))) for title, modules in lists.items() if modules]


def _decisions(report: Record | None) -> list[Table]:
    """Of the modules that "auto" chose for, or that got more bits than were asked for."""
    if not report:
        return []
    rows = [
        {"module": module, "format": report["formats"][module], "reason": reason}
        for module, reason in report["reasons"].items()
        if report["max_error"] is not None or module not in report["left_in_float"]
    ]
    columns = [Column("Module", "module"), Column("Format", "format"), Column("Why", "reason")]
    return [Table("Formats", columns, rows, ranked=False)] if rows else []


def _unfused(calls: Sequence[Record]) -> list[Table]:
    """One for each reason. Blocks that differ only in their numbers share a row."""
    rows: dict[str, dict[object, Record]] = defaultdict(dict)
    for call in calls:
        module = re.sub(r"(?<=\.)\d+(?=\.)", "*", call["module"]) or "the model"
        place = {
            "operator": call["operator"],
            "module": module,
            "line": call["file"] and "{file}:{line}".format(**call),
        }
        rows[call["reason"]].setdefault(tuple(place.values()), {**place, "calls": 0})["calls"] += 1
    columns = [Column("Operator", "operator"), Column("Module", "module"), Column("Calls", "calls", str)]
    columns.append(Column("Line", "line", spare=1))
    return [Table(f"Left unfused: {why}", columns, list(same.values()), ranked=False) for why, same in rows.items()]


def of_description(report: Record) -> list[Section]:
    facts = [
        ("Size", format_bytes(report["bytes"])),
        ("Runs here", "yes" if report["runnable"] else f"no: {report['why_not']}"),
        *((key, _excerpt(value)) for key, value in report["metadata"].items()),
    ]
    return [Section(report["path"], facts), *map(_method, report["methods"])]


def _excerpt(text: str) -> str:
    """Metadata can be a whole tokenizer."""
    return text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}... ({len(text):,} characters; --json has them all)"


def _signature(method: Record) -> str:
    inputs, outputs = (
        ", ".join(f"{row['name']}: {c.tensor_type(row)}" for row in method[side]) for side in ("inputs", "outputs")
    )
    return f"({inputs}) -> ({outputs})"


def _method(method: Record) -> Section:
    memory = method["memory"]
    facts = [
        *(
            ("Input", f"{row['name']}: {c.tensor_type(row)}" + " (changed)" * row["changed"])
            for row in method["inputs"]
        ),
        *(("Requires", guard) for guard in method["guards"]),
        *(("Output", f"{row['name']}: {c.tensor_type(row)}") for row in method["outputs"]),
        ("Instructions", str(method["instructions"])),
        ("Planned memory", " + ".join(map(format_bytes, memory["arenas"])) or "none"),
        *([("Test cases", str(method["test_cases"]))] if method["test_cases"] else []),
    ]
    live = [c.TENSOR, c.BYTES, Column("Written by", "operator"), c.OWNER, c.SHORT_SOURCE]
    tables = [
        Table("Delegates", [Column("Backend", "backend"), c.CALLS], method["delegates"], ranked=False),
        Table("Operators", [c.OPERATOR, c.CALLS], method["operators"], ranked=False),
        Table(f"Memory at its fullest (instruction {memory['fullest_at']})", live, memory["live_at_fullest"]),
    ]
    return Section(f"Method {method['name']}", facts, tables)


def of_size(report: Record) -> list[Section]:
    facts = [("Size", format_bytes(report["bytes"])), ("Planned memory", format_bytes(report["planned_bytes"]))]
    if report["external"]:
        facts.append(("Weights in a .ptd file", format_bytes(sum(row["bytes"] for row in report["external"]))))
    columns = [c.MODULE, c.MODULE_TYPE, c.BYTES, c.share_of("bytes", report["bytes"]), c.SHORT_SOURCE]
    modules = [row for row in report["modules"] if row["bytes"]] if names_modules(report["modules"]) else []
    return [Section(report["path"], facts, [Table("By module", columns, modules), *size_tables(report)])]


def size_tables(report: Record) -> list[Table]:
    share = c.share_of("bytes", report["bytes"])
    segment = [Column("Segment", "segment", str), Column("Holds", "holds"), c.BYTES]
    duplicate = [Column("Equal bytes", lambda row: ", ".join(row["names"]))]
    segments = sorted(report["segments"], key=lambda row: -row["bytes"])
    return [
        Table("Largest contents", [c.NAME, c.TENSOR, c.BYTES, share], report["contents"]),
        Table("In the .ptd file", [c.NAME, c.TENSOR, c.BYTES], report["external"]),
        Table("By dtype", [Column("Dtype", "dtype"), c.BYTES, share], [r for r in report["dtypes"] if r["bytes"]]),
        Table("By kind", [Column("Kind", "kind"), c.BYTES, share], [r for r in report["kinds"] if r["bytes"]]),
        Table("By segment", [*segment, Column("Padding", "padding", format_bytes)], segments),
        Table("Duplicates", [*duplicate, Column("Wasted", "wasted_bytes", format_bytes)], report["duplicates"]),
    ]


def of_profile(report: Record) -> list[Section]:
    facts = [c.inputs_fact(report)] if "inputs" in report else []
    facts.append(("Latency", f"{format_milliseconds(report['latency_ms'])}, the median of {_runs(report)}"))
    if names_modules(report["modules"]):
        columns = [c.MODULE, c.MODULE_TYPE, c.TIME, c.TIME_SHARE, c.GFLOPS, c.SHORT_SOURCE]
        first = Table("By module", columns, [row for row in report["modules"] if row["calls"]])
    else:
        columns = [Column("Instruction", "instruction", str), c.OPERATOR, c.TIME, c.TIME_SHARE, c.GFLOPS]
        first = Table("By instruction", columns, sorted(report["instructions"], key=lambda row: -row["time_ms"]))
    return [Section(_title(report), facts, [first, operator_table(report)])]


def operator_table(profile: Record) -> Table:
    return Table("By operator", [c.OPERATOR, c.CALLS, c.TIME, c.TIME_SHARE, c.GFLOPS], profile["operators"])


def of_comparison(report: Record) -> list[Section]:
    a, b = report["a"], report["b"]

    def change(key: str, format: Callable[[float], str]) -> str:
        return f"{format(a[key])} → {format(b[key])}" + (f" ({b[key] / a[key] - 1:+.1%})" if a[key] else "")

    facts = [
        c.inputs_fact(report),
        ("Size", change("bytes", format_bytes)),
        ("Planned memory", change("planned_bytes", format_bytes)),
        ("Latency", change("latency_ms", format_milliseconds)),
        ("Output error", format_error(report["error"])),
    ]
    if first := report["first_growth"]:
        source = f" ({first['source']})" if first["source"] else ""
        facts.append(("Error first grows", f"in {module_label(first['place'])}{source}"))
    modules = [
        c.MODULE,
        Column("Size change", "bytes_change", c.signed(format_bytes)),
        Column("Memory change", "memory_bytes_change", c.signed(format_bytes), spare=2),
        Column("Time", "b_time_ms", format_milliseconds, spare=2),
        Column("Time change", "time_ms_change", c.signed(format_milliseconds)),
        c.ERROR,
        c.SHORT_SOURCE,
    ]
    growths = [Column("After", lambda row: module_label(row["place"])), c.ERROR, c.SHORT_SOURCE]
    tables = [
        Table("By module", modules, report["modules"] if names_modules(report["modules"]) else []),
        Table("Where error grows", growths, [row for row in report["error_path"] if row["grows"]]),
        Table("Outputs", [c.NAME, c.TENSOR, c.ERROR], sorted(report["outputs"], key=lambda row: -row["error"])),
    ]
    return [Section(f"{a['path']} → {b['path']}", facts, tables)]


def of_bench(report: Record) -> list[Section]:
    latencies = ", ".join(f"{name} {format_milliseconds(time)}" for name, time in report["latency_ms"].items())
    first, load = format_milliseconds(report["first_result_ms"]), format_milliseconds(report["load_ms"])
    peak, process = format_bytes(report["peak_memory_bytes"]), format_bytes(report["process_memory_bytes"])
    facts = [
        c.inputs_fact(report),
        ("Latency", f"{latencies} ({_runs(report)})"),
        ("First result", f"{first}, of which loading took {load}"),
        ("Peak memory", f"{peak} for the model, {process} for the whole process"),
    ]
    return [Section(_title(report), facts)]


def failed_budgets(budgets: Sequence[Record]) -> list[str]:
    """A line for each."""
    lines = []
    for budget in (budget for budget in budgets if not budget["passed"]):
        format = {"latency": format_milliseconds, "error": format_error}.get(budget["budget"], format_bytes)
        measured, limit = format(budget["measured"]), format(budget["limit"])
        if measured == limit:
            measured += f" ({budget['measured']:.10g} against {budget['limit']:.10g})"
        largest = ", ".join(f"{row['name']} {format(row['amount'])}" for row in budget["contributors"])
        lines.append(
            f"{budget['budget']} is {measured}, over the limit of {limit}" + (largest and f". Largest: {largest}")
        )
    return lines


def _title(report: Record) -> str:
    return f"{report['path']}: {report['method']}"


def _runs(report: Record) -> str:
    return "1 run" if report["runs"] == 1 else f"{report['runs']} runs"
