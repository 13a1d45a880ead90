"""Empirical Bayes: each feature's shift and variance in a batch borrow from those of the other features.

Arrays are batches by features, and standardized. `n` counts the scans, and is zero for a feature that takes no part.
"""

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.typing import Array

MAX_NONPARAMETRIC = 50_000
_TINY = 1e-12


def parametric(shift: Array, variance: Array, n: Array, *, mean_only: bool) -> tuple[Array, Array]:
    """Posterior means under a normal and an inverse-gamma prior with the features' own moments."""
    donors = n > 1
    count = donors.sum(axis=1, keepdims=True)
    (centre, spread), (mean, scatter) = (_moments(values, donors, count) for values in (shift, variance))
    if mean_only:  # as in the published code, which gives a feature's own shift the weight of one scan
        return np.where(count > 1, (spread * shift + centre) / (spread + 1), shift), variance
    pooled = (count > 1) & (spread > _TINY) & (scatter > _TINY)
    mean, spread, scatter = (np.where(pooled, value, 1) for value in (mean, spread, scatter))
    a, b = 2 + mean**2 / scatter, mean + mean**3 / scatter
    # With the shift's posterior mean put into that of the variance, the variance alone is iterated.
    weight, offset, freedom = n * spread, shift - centre, n + 2 * a - 2
    floor, pull = (2 * b + np.maximum(n - 1, 0) * variance) / freedom, n * offset**2 / freedom
    posterior = floor + pull * (variance / (weight + variance + _TINY)) ** 2
    for _ in range(1000):
        last, posterior = posterior, floor + pull * (posterior / (weight + posterior)) ** 2
        if np.abs(posterior / last - 1).max() < 1e-9:
            break
    return np.where(pooled, centre + offset * weight / (weight + posterior), shift), np.where(
        pooled, posterior, variance
    )


def _moments(values: Array, donors: Array, count: Array) -> tuple[Array, Array]:
    mean = (values * donors).sum(axis=1, keepdims=True) / np.maximum(count, 1)
    return mean, ((values - mean) ** 2 * donors).sum(axis=1, keepdims=True) / np.maximum(count - 1, 1)


def nonparametric(shift: Array, variance: Array, n: Array, *, mean_only: bool) -> tuple[Array, Array]:
    """Means of the other features' values, weighted by how likely each makes this feature's data."""
    found = np.array([_reweigh(*row, mean_only) for row in zip(shift, variance, n, strict=True)])
    return found[:, 0], found[:, 1]


def _reweigh(shift: Array, variance: Array, n: Array, mean_only: bool) -> tuple[Array, Array]:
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
