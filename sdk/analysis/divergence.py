"""Follows the difference between two programs' values through their modules."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rushlight.runtime.arrays import Array
from rushlight.sdk.analysis.differences import relative_error
from rushlight.sdk.modules import Record, lineage

# A fused operator's result stands for that of a later one: past a batch norm, a residual and an activation, with
# the copies and reshapes between them.
_FUSION_REACH = 6
# Error "grows" when it passes both float32's rounding and this multiple of all that came before.
_NOISE = 1e-5
_GROWTH = 4


class _Place(NamedTuple):
    name: str
    last: int  # the position of its result among the run's tensors


def follow_error(reference: Sequence[Record], other: Sequence[Record]) -> list[Record]:
    """The error at the end of each call of a module that both runs have, in the order of the other's execution.

    Takes each run's `Inspector.values()`. Without modules, operators are compared in their place.
    """
    runs = [_results(reference), _results(other)]
    by_module = all(any(record["module"] is not None for record in run) for run in runs)
    places = [list(_module_calls(run) if by_module else _operator_calls(run)) for run in runs]
    rows, before = [], 0.0
    for in_reference, in_other in _paired(*places):
        error = _least_error(runs[0], in_reference.last, runs[1], in_other.last)
        if error is not None:
            record = runs[1][in_other.last]
            own = not by_module or record["module"] == in_other.name
            rows.append(
                {
                    "place": in_other.name,
                    "module": in_other.name if by_module else None,
                    **{key: record[key] if own else None for key in ("module_type", "source")},
                    "error": error,
                    "grows": error > max(_NOISE, _GROWTH * before),
                }
            )
            before = max(before, error)
    return rows


def _results(values: Sequence[Record]) -> list[Record]:
    """The first tensor of each instruction. A norm's others are its statistics."""
    results: list[Record] = []
    for record in values:
        repeats = results and results[-1]["instruction"] == record["instruction"]
        if record["instruction"] is not None and isinstance(record["value"], np.ndarray) and not repeats:
            results.append(record)
    return results


def _module_calls(run: Sequence[Record]) -> Iterator[_Place]:
    """A call ends where the next tensor is from outside the module. Inner modules come first."""
    known = [position for position, record in enumerate(run) if record["module"] is not None]
    for position, following in zip(known, [*known[1:], None], strict=True):
        continuing = [] if following is None else lineage(run[following]["module"])
        for module in reversed(lineage(run[position]["module"])):
            if module not in continuing:
                yield _Place(module or "", position)


def _operator_calls(run: Sequence[Record]) -> Iterator[_Place]:
    calls: Counter[str] = Counter()
    for position, record in enumerate(run):
        calls[record["operator"]] += 1
        yield _Place(f"{record['operator']} #{calls[record['operator']]}", position)


def _paired(reference: Sequence[_Place], other: Sequence[_Place]) -> list[tuple[_Place, _Place]]:
    """Call by call if a module is called as often in both; otherwise just its last call."""
    calls: dict[str, tuple[list[_Place], list[_Place]]] = defaultdict(lambda: ([], []))
    for side, places in enumerate((reference, other)):
        for place in places:
            calls[place.name][side].append(place)
    partners: dict[_Place, _Place] = {}
    for first, second in calls.values():
        start = 0 if len(first) == len(second) else -1
        partners.update(zip(second[start:], first[start:], strict=False))
    return [(partners[place], place) for place in other if place in partners]


def _least_error(reference: Sequence[Record], at: int, other: Sequence[Record], other_at: int) -> float | None:
    """Between the two results, or between one and a tensor soon after the other. None if no shapes agree."""
    pairs = [(reference[at], record) for record in other[other_at : other_at + _FUSION_REACH]]
    pairs += [(record, other[other_at]) for record in reference[at + 1 : at + _FUSION_REACH]]
    least = None
    for expected, got in ((first["value"], second["value"]) for first, second in pairs):
        if _is_reshape(expected, got):
            error = relative_error(got.reshape(expected.shape), expected)
            least = error if least is None else min(least, error)
            if least <= _NOISE:
                break
    return least


def _is_reshape(first: Array, second: Array) -> bool:
    """Whether only merged axes tell them apart, as when one program flattens the batch for a matrix product."""
    if first.size != second.size:
        return False
    coarse, fine = sorted(({1, *np.cumprod(array.shape)} for array in (first, second)), key=len)
    return coarse <= fine
