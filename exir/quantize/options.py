"""The arguments `quantize`, `max_error`, `calibration` and `keep_float`."""

import difflib
import fnmatch
import numbers
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from rushlight.errors import ExportError
from rushlight.exir.backends.target import Target
from rushlight.exir.quantize.formats import FORMAT_OF_MODE, STATIC
from rushlight.exir.quantize.quantizer import AUTO

_MODES = (*FORMAT_OF_MODE, AUTO)


class _Default(float):
    """No number that a caller passes is one of these."""


DEFAULT_MAX_ERROR: float = _Default(0.01)


@dataclass(frozen=True)
class Options:
    mode: str
    max_error: float | None  # For "auto".
    calibration: Any
    keep_float: tuple[str, ...]

    def keeps(self, *paths: str) -> bool:
        return any(_covers(pattern, path) for pattern in self.keep_float for path in paths)

    def check_patterns(self, paths: Collection[str]) -> None:
        """A misspelt pattern would otherwise quantize what the user meant to protect."""
        for pattern in self.keep_float:
            if not any(_covers(pattern, path) for path in paths):
                examples = ", ".join(difflib.get_close_matches(pattern, sorted(filter(None, paths)), 5, cutoff=0))
                raise ExportError(f"the keep_float pattern {pattern!r} matches no module; there are {examples}, ...")


def read_options(
    quantize: object, max_error: object, calibration: object, keep_float: object, target: Target
) -> Options | None:
    """None if the model is to stay as it is."""
    patterns = (
        tuple(keep_float) if isinstance(keep_float, Iterable) and not isinstance(keep_float, str) else (keep_float,)
    )
    if keep_float is None:
        patterns = ()
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise ExportError(
            f'keep_float holds patterns of module names, such as "encoder.*.output", got {keep_float!r:.80}'
        )
    if quantize is not None and (not isinstance(quantize, str) or quantize not in _MODES):
        raise ExportError(f"quantize must be one of {_listed(_MODES)} or None, got {quantize!r}")
    budget = _read_max_error(max_error, quantize)
    if quantize is None:
        if calibration is not None:
            raise ExportError("only `quantize` uses calibration, but quantize is None")
        if patterns:
            raise ExportError("keep_float names modules that `quantize` leaves alone, but quantize is None")
        return None
    modes = target.quantizer.modes if target.quantizer else ()
    if quantize not in modes:
        others = f"it has {_listed(modes)}, and " if modes else ""
        raise ExportError(
            f'the "{target.name}" backend can\'t express quantize="{quantize}": {others}"native" has every mode'
        )
    if quantize == STATIC and calibration is None:
        raise ExportError(f'quantize="{STATIC}" needs calibration: an iterable of tuples of real inputs')
    return Options(quantize, budget, calibration, patterns)


def _read_max_error(max_error: object, quantize: object) -> float | None:
    if max_error is None or isinstance(max_error, _Default):
        return float(DEFAULT_MAX_ERROR) if quantize == AUTO else None
    if quantize != AUTO:
        raise ExportError(f'only quantize="{AUTO}" keeps to a max_error, but quantize is {quantize!r}')
    if not isinstance(max_error, numbers.Real) or max_error <= 0 or not max_error < 1:
        raise ExportError(
            "max_error must be a number above 0 and below 1, such as 0.01 for 1% of an output's norm, "
            f"got {max_error!r:.80}"
        )
    return float(max_error)


def _listed(modes: Iterable[str]) -> str:
    return ", ".join(f'"{mode}"' for mode in modes)


def _covers(pattern: str, path: str) -> bool:
    """Whether the pattern matches a module or a weight, or a module that holds it."""
    parts = path.split(".")
    return any(fnmatch.fnmatchcase(".".join(parts[:end]), pattern) for end in range(1, len(parts) + 1))
