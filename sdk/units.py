"""Sizes, times, ratios and axes, from and to the text that people write."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_Units = Mapping[str, int | str]  # fractions are text, so that they are exact

_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in [("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024)]
}
_MILLISECONDS: _Units = {"ns": "1e-6", "us": "1e-3", "μs": "1e-3", "ms": 1, "s": 1000, "sec": 1000, "min": 60_000}
_RATIOS: _Units = {"": 1, "%": "0.01"}
_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(\S*)\s*")


def parse_bytes(text: str) -> int:
    return int(_parse(text, _BYTES, "a size such as 12MB or '1.5 GiB'"))


def parse_milliseconds(text: str) -> float:
    return float(_parse(text, _MILLISECONDS, "a time with its unit, such as 5ms, 250us or 2s"))


def parse_ratio(text: str) -> float:
    return float(_parse(text, _RATIOS, "a ratio such as 1e-4 or 0.5%"))


def parse_axes(text: str) -> dict[int, int]:
    pairs = [re.fullmatch(r"\s*(\d{1,9})\s*[=:]\s*(\d{1,18})\s*", pair) for pair in text.split(",")]
    if not all(pairs):
        raise ValueError(f"expected axes and their sizes, such as 0=8,1=128, got {text!r}")
    return {int(pair[1]): int(pair[2]) for pair in pairs if pair}


def parse_max_sizes(text: str) -> dict[Any, Any]:
    """An axis may follow the names of a method and of an input, as in `decode.ids.-1=64`."""
    sizes: dict[Any, Any] = {}
    for pair in text.split(","):
        match = re.fullmatch(r"\s*((?:[^.=:\s]+\.)*)(-?\d{1,9}|from_data)\s*[=:]\s*(\d{1,18})\s*", pair)
        inner: Any = sizes
        for name in match[1].split(".")[:-1] if match else ():
            inner = inner.setdefault(name, {}) if isinstance(inner, dict) else None
        if not match or not isinstance(inner, dict):
            raise ValueError(f"expected axes and their sizes, such as 0=8,1=128 or input_ids.1=128, got {text!r}")
        inner[match[2] if match[2] == "from_data" else int(match[2])] = int(match[3])
    return sizes


def _parse(text: str, units: _Units, expected: str) -> Decimal:
    match = _QUANTITY.fullmatch(text.casefold())  # which also makes the micro sign a mu
    if not match or match[2] not in units:
        raise ValueError(f"expected {expected}, got {text!r}")
    return Decimal(match[1]) * Decimal(units[match[2]])


def format_bytes(size: float) -> str:
    return _scaled(size, ["B", "kB", "MB", "GB", "TB"])


def format_milliseconds(time: float) -> str:
    return _scaled(time * 1e6, ["ns", "µs", "ms", "s"])


def format_share(share: float) -> str:
    return f"{share:.1%}"


def format_error(error: float) -> str:
    return "no match" if math.isinf(error) else f"{error:.1e}" if error else "0"


def _scaled(number: float, units: list[str]) -> str:
    """Three significant digits, in units that are a thousand apart."""
    power = next((power for power in range(len(units)) if abs(number) < 999.5 * 1000**power), len(units) - 1)
    scaled = number / 1000**power
    decimals = 0 if power == 0 or abs(scaled) >= 99.95 else 1 if abs(scaled) >= 9.995 else 2
    return f"{scaled:.{decimals}f} {units[power]}"
