"""Adds figures up by module."""

from collections.abc import Iterable, Sequence
from typing import Any

Record = dict[str, Any]

_MAX_DEPTH = 64


def by_module(records: Iterable[Record], key: str, *others: str) -> list[Record]:
    """A record for each module and each of their ancestors, with the largest own `key` first.

    The records have the fields of `origin_fields`. `key` and `others` are summed over a module's own records, and
    "total_<key>" over its submodules' too. A module's source line is that of its largest record.
    """
    rows: dict[str | None, Record] = {}
    total = f"total_{key}"

    def row(module: str | None) -> Record:
        if module not in rows:
            rows[module] = {"module": module, "module_type": None, "source": None}
            rows[module] |= dict.fromkeys((key, total, *others), 0)
        return rows[module]

    for record in sorted(records, key=lambda record: -record[key]):
        own = row(record["module"])
        if not own["source"]:
            own |= {name: record[name] for name in ("module_type", "source")}
        for name in (key, *others):
            own[name] += record[name]
        for module in lineage(record["module"]):
            row(module)[total] += record[key]
    return sorted(rows.values(), key=lambda row: (-row[key], -row[total]))


def lineage(module: str | None) -> Sequence[str | None]:
    """The module and those that hold it, leaving out the model itself, whose total is everything."""
    names = module.split(".", _MAX_DEPTH) if module else []
    return [".".join(names[: depth + 1]) for depth in range(len(names))] or [module]


def module_label(module: str | None) -> str:
    return "(no module)" if module is None else module or "(the model itself)"


def names_modules(rows: Iterable[Record]) -> bool:
    return any(row["module"] is not None for row in rows)
