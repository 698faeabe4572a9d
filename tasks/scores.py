"""From a model's logits to scores and labels."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import RunError

Floats = NDArray[np.float32]


def _softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda logits: logits,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "softmax": _softmax,
}


class Labels:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.names, self._activation = [*map(str, fields["labels"])], ACTIVATIONS[fields["activation"]]

    def best(self, logits: Floats, top: int | None) -> list[list[tuple[str, float]]]:
        scores = self._activation(logits)
        order = np.argsort(-scores, axis=1, kind="stable")[:, :top]
        return [
            list(zip([self.names[index] for index in indices.tolist()], row[indices].tolist(), strict=True))
            for row, indices in zip(scores, order, strict=True)
        ]


def check_count(value: object, name: str, most: float = np.inf) -> None:
    if value is not None and (not isinstance(value, Integral) or isinstance(value, bool) or not 0 < int(value) <= most):
        bound = "up" if most == np.inf else f"to {most}"
        raise RunError(f"expected {name} to be a whole number from 1 {bound}, got {value!r:.80}")
