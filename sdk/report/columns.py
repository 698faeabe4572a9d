"""The columns and phrases that several reports share."""

from collections.abc import Callable

from rushlight.sdk.modules import Record, module_label
from rushlight.sdk.report.document import Column
from rushlight.sdk.units import format_bytes, format_error, format_milliseconds, format_share


def tensor_type(row: Record) -> str:
    """Such as float32[1..64, 384], or int = 3."""
    if row["shape"] is None:
        return f"{row['dtype']}" if row.get("value") is None else f"{row['dtype']} = {row['value']!r}"
    ranges = {limits["axis"]: f"{limits['min']}..{limits['max']}" for limits in row.get("ranges", [])}
    sizes = ", ".join(ranges.get(axis, str(size)) for axis, size in enumerate(row["shape"]))
    return f"{row['dtype']}[{sizes}]" + (" at most" if row.get("dynamic") and not ranges else "")


def inputs_fact(report: Record) -> tuple[str, str]:
    listed = ", ".join(f"{row['name']}: {tensor_type(row)}" for row in report["inputs"])
    return "Inputs", f"{listed} ({report['inputs_are']})" if listed else "none"


def signed(format: Callable[[float], str]) -> Callable[[float], str]:
    return lambda change: ("+" if change > 0 else "") + format(change) if change else "0"


def share_of(key: str, total: float) -> Column:
    return Column("Share", lambda row: row[key] / total if total else None, format_share)


MODULE = Column("Module", lambda row: module_label(row["module"]))
OWNER = Column("Module", lambda row: None if row["module"] is None else module_label(row["module"]))
MODULE_TYPE = Column("Type", "module_type", spare=2)
SOURCE = Column("Source", "source")
SHORT_SOURCE = Column("Source", lambda row: row["source"] and row["source"].rpartition("/")[2], spare=1)
NAME = Column("Name", "name")
TENSOR = Column("Type", tensor_type)
OPERATOR = Column("Operator", "operator")
CALLS = Column("Calls", "calls", str)
BYTES = Column("Size", "bytes", format_bytes)
TIME = Column("Time", "time_ms", format_milliseconds)
TIME_SHARE = Column("Share", "share", format_share)
GFLOPS = Column("GFLOP/s", "gflops", "{:.1f}".format)
ERROR = Column("Error", "error", format_error)
