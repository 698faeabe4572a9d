"""Prints the table of operators that ends docs/operators.md."""

from collections import defaultdict

from rushlight import runtime

_GROUPS = {
    "integers": {"uint8", "uint16", "uint32", "int8", "int16", "int32", "int64"},
    "floats": {"float16", "bfloat16", "float32", "float64"},
    "complex": {"complex64", "complex128"},
}


def _describe(dtypes: frozenset[str]) -> str:
    groups = [name for name, members in _GROUPS.items() if members <= dtypes]
    words = [*sorted(dtypes.difference(*(_GROUPS[name] for name in groups))), *groups]
    return "any" if words == ["bool", "uint64", *_GROUPS] else ", ".join(words)


def table() -> str:
    rows: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, dtypes in sorted(runtime.operators().items()):
        name, _, overload = key.partition(".")
        rows[name, _describe(dtypes)].append(overload)
    lines = [
        f"| `{name}` | {', '.join(filter(None, overloads))} | {dtypes} |" for (name, dtypes), overloads in rows.items()
    ]
    return "\n".join(["| Operator | Overloads | Dtypes |", "|---|---|---|", *lines, ""])


if __name__ == "__main__":
    print(table(), end="")
