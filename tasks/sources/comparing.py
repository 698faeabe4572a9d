"""Holds our processing to that of the model's own library, before the slow export.

The task runs on the eager network here, so the bounds can be tight whatever `quantize` is. The exporter then holds the
file to that network.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from rushlight.errors import ExportError
from rushlight.tasks.record import read_fields
from rushlight.tasks.running import ModuleTask

Kind = TypeVar("Kind", bound=ModuleTask)
# Of the largest number. The same float32 model differs by up to 1e-5 between batches, and one wrong token by 1e-2.
_TOLERANCE = 1e-3


class _Eager:
    """As much of a `Module` as a task uses."""

    def __init__(self, network: nn.Module, names: Sequence[str], metadata: dict[str, str]) -> None:
        self._network, self._names, self.metadata = network, names, metadata

    @torch.no_grad()
    def run(self, method: str, inputs: Sequence[Any]) -> list[Any]:
        return [self._network(**dict(zip(self._names, map(torch.from_numpy, inputs), strict=True))).numpy()]


def eager_task(kind: type[Kind], network: nn.Module, inputs: Sequence[str], metadata: dict[str, str]) -> Kind:
    module: Any = _Eager(network, inputs, metadata)
    return kind(module, read_fields(metadata))


def is_close(ours: Any, theirs: Any, tolerance: float = _TOLERANCE) -> bool:
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True)


def require_same(ours: Any, theirs: Any, library: str, case: str) -> None:
    if not is_close(ours, theirs):
        raise ExportError(f"{library} gives another result for {case}, so it does something that can't be reproduced")


def require_same_labels(ours: list[tuple[str, float]], theirs: list[dict[str, Any]], case: str) -> None:
    """`theirs` is what a pipeline gives."""
    expected = sorted((str(entry["label"]), entry["score"]) for entry in theirs)
    require_same([score for _, score in sorted(ours)], [score for _, score in expected], "transformers' pipeline", case)


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    """A model's code, and its library's, may fail in any way."""
    try:
        yield
    except ExportError as error:
        raise ExportError(str(error) if name in str(error) else f"{name} can't be exported: {error}") from error
    except Exception as error:
        raise ExportError(f"{name} can't be exported: {type(error).__name__}: {error}") from error
