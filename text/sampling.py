"""Chooses the next token from logits."""

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import RunError


class Sampler:
    def __init__(self, temperature: float, top_k: int | None, top_p: float, seed: int | None) -> None:
        if not (isinstance(temperature, float | Real) and 0 <= temperature < math.inf):
            raise RunError(f"expected a temperature of 0 or more, got {temperature!r}")
        if not (isinstance(top_p, float | Real) and 0 < top_p <= 1):
            raise RunError(f"expected top_p to be above 0 and at most 1, got {top_p!r}")
        for name, count in ("top_k", top_k), ("seed", seed):
            if count is not None and not (isinstance(count, Integral) and count >= 0):
                raise RunError(f"expected {name} to be a whole number of 0 or more, got {count!r}")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed)

    def choose(self, logits: NDArray[np.float32]) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise RunError(f"the model gave a logit of {logits[best]}")
        if self._temperature == 0:
            return best
        tokens = np.arange(logits.size)
        if self._top_k and self._top_k < logits.size:
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        weights /= weights.sum()
        if self._top_p < 1:
            # Tokens this unlikely can't add up to what is cut off, so they need no sorting.
            likely = np.flatnonzero(weights >= (1 - self._top_p) / weights.size)
            likely = likely[np.argsort(-weights[likely], kind="stable")]
            kept = likely[: np.searchsorted(weights[likely].cumsum(), self._top_p) + 1]
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum()
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1], side="right")])
