"""Corrections for testing more than one thing."""

import numpy as np

from positra.core.typing import Array


def holm(p: Array) -> Array:
    """Holm's family-wise adjusted p values. A NaN is a test that was not made, and does not count.

    Examples
    --------
    >>> holm(np.array([0.01, np.nan, 0.04]))
    array([0.02,  nan, 0.04])
    """
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def simes(p: Array, weights: Array) -> float:
    """One p value for the null that all of several positively dependent tests share (weighted Simes)."""
    order = np.argsort(p)
    return float(min(np.min(p[order] * weights.sum() / np.cumsum(weights[order])), 1))
