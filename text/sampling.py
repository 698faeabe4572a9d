"""Chooses the next token from logits."""

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import RunError
from rushlight.text.settings import Settings, is_count


class Sampler:
    def __init__(self, settings: Settings, seed: int | None) -> None:
        if seed is not None and not is_count(seed):
            raise RunError(f"expected seed to be a whole number of 0 or more, got {seed!r}")
        self._temperature, self._top_k = settings.temperature, settings.top_k
        self._top_p, self._min_p = settings.top_p, settings.min_p
        self._random = np.random.default_rng(seed)

    def choose(self, logits: NDArray[np.float32]) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise RunError(f"the model gave a logit of {logits[best]}")
        if self._temperature == 0:
            return best
        tokens = np.arange(logits.size)
        if self._top_k and self._top_k < logits.size:
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self._temperature)
        weights /= weights.sum()
        if self._top_p < 1:
            # Tokens this unlikely can't add up to what is cut off, so they need no sorting.
            likely = np.flatnonzero(weights >= (1 - self._top_p) / weights.size)
            likely = likely[np.argsort(-weights[likely], kind="stable")]
            kept = likely[: np.searchsorted(weights[likely].cumsum(), self._top_p) + 1]
            tokens, weights = tokens[kept], weights[kept]
        if self._min_p:
            weights[weights < self._min_p * weights.max()] = 0
        totals = weights.cumsum()
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1], side="right")])
