"""Tells the ordinary elements of a tensor from a few huge ones, such as a mask's -1e4, beside which any error is small.

The exporter and the SDK both measure error against the ordinary ones. This is internal.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Outliers are this many times the largest other element, and this many times 1: a probability of 0.99 is no outlier.
_GAP = 16
# Most of a tensor can be masked, with up to a few masks added together. So many outliers must be this much alike.
_SPREAD = 3


def unfilled_magnitude(magnitudes: NDArray[Any]) -> float:
    """The largest of some finite magnitudes, leaving out large ones that repeat exactly, as a mask's filler does.

    Where tanh or ReLU6 saturates is not large, and a higher ceiling has other elements just below it.
    """
    largest = float(magnitudes.max(initial=0))
    if largest <= _GAP or np.count_nonzero(magnitudes == largest) == 1:
        return largest
    values, counts = np.unique(magnitudes[magnitudes > 0], return_counts=True)
    # Where whole rows repeat, every value does.
    return float(values[(values <= _GAP) | (counts == counts.min())][-1])


def ordinary_magnitude(magnitudes: NDArray[Any]) -> float:
    """The largest of some finite magnitudes, leaving out the outliers."""
    largest = unfilled_magnitude(magnitudes)
    if largest <= _GAP:
        return largest
    ranked = np.sort(magnitudes[magnitudes <= largest], axis=None)
    zeros, end = np.count_nonzero(ranked == 0), len(ranked)
    for start in reversed(np.flatnonzero(ranked[1:] / _GAP > np.maximum(ranked[:-1], 1)) + 1):
        # A gap is also left by a small element that is near 0 by chance. Then those above it are many, and vary.
        if end - start <= start - zeros or ranked[end - 1] / _SPREAD <= ranked[start]:
            end = start
    return float(ranked[end - 1])


def largest_error(differences: NDArray[Any], magnitudes: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest ordinary magnitude (or of 1, if that is 0).

    An outlier's difference is a share of the outlier.
    """
    with np.errstate(over="ignore"):
        return float((differences / np.maximum(magnitudes, ordinary_magnitude(magnitudes) or 1)).max(initial=0))
