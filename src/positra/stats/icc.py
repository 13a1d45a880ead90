"""Intraclass correlation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from positra.core.errors import InputError
from positra.core.typing import Array


@dataclass(frozen=True)
class Intraclass:
    """One form of ICC, for a single rating, with its 95% limits."""

    value: Array
    lower: Array
    upper: Array

    def of_mean(self, raters: int) -> "Intraclass":
        """The ICC of the mean of this many ratings, by the Spearman-Brown formula."""
        return Intraclass(*(raters * r / (1 + (raters - 1) * r) for r in (self.value, self.lower, self.upper)))


def intraclass(ratings: Array) -> dict[str, Intraclass]:
    """ICC1, ICC2 and ICC3 of Shrout and Fleiss (1979).

    Parameters
    ----------
    ratings : ndarray, shape (..., n_subjects, n_raters)
        A subject with a missing rating is left out.

    Returns
    -------
    dict of str to Intraclass
        Arrays of shape ``(...)``; NaN where nothing varies or fewer than two subjects remain. ICC2 measures
        absolute agreement. ICC3 measures consistency, and ignores an offset between raters.

    Examples
    --------
    >>> found = intraclass(np.array([[1.0, 3.0], [2.0, 4.0], [3.0, 5.0]]))
    >>> round(float(found["ICC2"].value), 3), float(found["ICC3"].value)
    (0.333, 1.0)
    """
    ratings = np.asarray(ratings, float)
    if ratings.ndim < 2 or ratings.shape[-1] < 2:
        raise InputError(f"the ratings have shape {ratings.shape}. Give subjects by two or more raters.")
    k, whole = ratings.shape[-1], np.isfinite(ratings).all(-1, keepdims=True)
    n = whole.sum((-2, -1))
    n = np.where(n > 1, n, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        x = np.where(whole, ratings, 0)
        x = np.where(whole, x - (x.sum((-2, -1)) / (n * k))[..., None, None], 0)
        x *= (np.abs(x).max((-2, -1)) > 1e-13 * np.abs(np.where(whole, ratings, 0)).max((-2, -1)))[..., None, None]
        subjects, raters = x.mean(-1, keepdims=True), x.sum(-2, keepdims=True) / n[..., None, None]
        msr = k * (subjects**2).sum((-2, -1)) / (n - 1)
        msc = n * (raters**2).sum((-2, -1)) / (k - 1)
        mse = (np.where(whole, x - subjects - raters, 0) ** 2).sum((-2, -1)) / ((n - 1) * (k - 1))
        msw = (msc + (n - 1) * mse) / n
        return {
            "ICC1": _by_f_ratio(msr, msw, n - 1, n * (k - 1), k),
            "ICC2": _absolute(msr, msc, mse, n, k),
            "ICC3": _by_f_ratio(msr, mse, n - 1, (n - 1) * (k - 1), k),
        }


def _by_f_ratio(between: Array, error: Array, df1: Array, df2: Array, k: int) -> Intraclass:
    factors = 1.0, 1 / fdtri(df1, df2, 0.975), fdtri(df2, df1, 0.975)
    return Intraclass(*((f * between - error) / (f * between + (k - 1) * error) for f in factors))


def _absolute(msr: Array, msc: Array, mse: Array, n: Array, k: int) -> Intraclass:
    """The limits use Satterthwaite's degrees of freedom."""
    error = k * msc + (k * n - k - n) * mse
    value = n * (msr - mse) / (error + n * msr)
    a, b = k * value * msc, (n * (1 + (k - 1) * value) - k * value) * mse
    df = np.where(error > 0, (k - 1) * (n - 1) * (a + b) ** 2 / ((n - 1) * a**2 + b**2), 1.0)
    factors = 1 / fdtri(n - 1, df, 0.975), fdtri(df, n - 1, 0.975)
    return Intraclass(value, *(n * (f * msr - mse) / (error + n * f * msr) for f in factors))
