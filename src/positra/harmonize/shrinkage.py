"""Empirical Bayes for one batch: each feature's shift and variance borrow from those of the other features.

All take and return standardized shifts and variances, with `n` the batch's scans for each feature.
"""

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.typing import Array

MAX_NONPARAMETRIC = 50_000
_TINY = 1e-12


def parametric(shift: Array, variance: Array, n: Array, *, mean_only: bool) -> tuple[Array, Array]:
    """Posterior means under a normal and an inverse-gamma prior with the features' own moments."""
    donors = n > 1
    if donors.sum() < 2:
        return shift, variance
    centre, spread = shift.mean(where=donors), shift.var(ddof=1, where=donors)
    if mean_only:  # as in the published code, which gives a feature's own shift the weight of one scan
        return (spread * shift + centre) / (spread + 1), variance
    mean, scatter = variance.mean(where=donors), variance.var(ddof=1, where=donors)
    if min(spread, scatter) < _TINY:
        return shift, variance
    a, b = 2 + mean**2 / scatter, mean + mean**3 / scatter
    # With the shift's posterior mean put into that of the variance, the variance alone is iterated.
    weight, offset, freedom = n * spread, shift - centre, n + 2 * a - 2
    floor, pull = (2 * b + (n - 1) * variance) / freedom, n * offset**2 / freedom
    posterior = floor + pull * (variance / (weight + variance)) ** 2
    for _ in range(1000):
        last, posterior = posterior, floor + pull * (posterior / (weight + posterior)) ** 2
        if np.abs(posterior / last - 1).max() < 1e-9:
            break
    return centre + offset * weight / (weight + posterior), posterior


def nonparametric(shift: Array, variance: Array, n: Array, *, mean_only: bool) -> tuple[Array, Array]:
    """Means of the other features' values, weighted by how likely each makes this feature's data."""
    donors = np.flatnonzero((n > 1) & (variance > _TINY))
    if len(donors) < 2:
        return shift, variance
    g, d = shift[donors], np.ones(len(donors)) if mean_only else variance[donors]
    data = np.column_stack([n, (n - 1) * variance + n * shift**2, n * shift])
    candidates = np.array([-(np.log(d) + g**2 / d) / 2, -0.5 / d, g / d])

    def average(chunk: slice) -> Array:
        weights = data[chunk] @ candidates
        own = np.flatnonzero((donors >= chunk.start) & (donors < chunk.stop))
        weights[donors[own] - chunk.start, own] = -np.inf
        weights -= weights.max(axis=1, keepdims=True)
        np.exp(np.maximum(weights, -100, out=weights), out=weights)
        return weights @ np.column_stack([g, d]) / weights.sum(axis=1, keepdims=True)

    found = np.concatenate(run_chunks(average, len(n), size=max(200_000 // len(donors), 8), step="Shrinking"))
    return found[:, 0], found[:, 1]
