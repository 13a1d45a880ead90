"""The linear model with a random intercept for each subject, for many responses at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import ndtr

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.stats.mixed_kernel import maximize


@dataclass(frozen=True, eq=False)
class RandomInterceptFit:
    """Estimates for each response, along the last axis of every array.

    Attributes
    ----------
    coefficients : ndarray, shape (1 + n_columns, n_responses)
        The intercept comes first.
    ratio : ndarray, shape (n_responses,)
        Subject variance over residual variance.
    """

    coefficients: Array
    ratio: Array
    residual_variance: Array
    reml: bool
    _deviance: Array
    _data: tuple[Array, Array, Array]

    @property
    def subject_variance(self) -> Array:
        return self.ratio * self.residual_variance

    @property
    def standard_error(self) -> Array:
        """Of each coefficient, given the variances."""
        return np.sqrt(np.linalg.inv(self._information()).diagonal(0, 1, 2).T * self.residual_variance)

    @property
    def log_likelihood(self) -> Array:
        """The restricted one, for a REML fit."""
        return -(self._deviance + (np.linalg.slogdet(self._information())[1] if self.reml else 0)) / 2

    @property
    def intercepts(self) -> Array:
        """The best linear unbiased predictions, subjects (in sorted order) by responses."""
        return predict_intercepts(self._unexplained(), self._data[1], self.ratio)

    def residuals(self) -> Array:
        """About each subject's own line, rows by responses."""
        subject, residuals = self._data[1], self._unexplained()
        residuals -= predict_intercepts(residuals, subject, self.ratio).take(subject, axis=0)
        return residuals

    def _unexplained(self) -> Array:
        x, _, y = self._data
        fitted = np.column_stack([np.ones(len(x)), x]) @ self.coefficients
        return np.subtract(y, fitted, out=fitted)

    def _information(self) -> Array:
        x, subject, _ = self._data
        x = np.column_stack([np.ones(len(x)), x])
        sums, weights = _summing(subject) @ x, self.ratio / (1 + np.bincount(subject)[:, None] * self.ratio)
        return x.T @ x - np.einsum("jk,ja,jb->kab", weights, sums, sums, optimize=True)


class LastTermTest(NamedTuple):
    """A coefficient, the likelihood-ratio statistic for dropping it, and that statistic's root with its sign."""

    estimate: Array
    chi_square: Array
    z: Array

    @property
    def p(self) -> Array:
        """Two-sided."""
        return 2 * ndtr(-np.abs(self.z))


def fit_random_intercept(x: ArrayLike, y: ArrayLike, subject: ArrayLike, *, reml: bool = True) -> RandomInterceptFit:
    """Fit ``y ~ 1 + x + (1 | subject)``.

    Parameters
    ----------
    x : array_like, shape (n_rows, n_columns)
        The fixed effects, without the intercept.
    y : array_like, shape (n_rows,) or (n_rows, n_responses)
        Finite.
    subject : array_like, shape (n_rows,)
    reml : bool
        False maximizes the full likelihood.
    """
    data = _checked(x, y, subject)
    width = data[0].shape[1] + 1
    ((ratio, variance, deviance),), (coefficients,) = _maximize(data, [width], reml)
    return RandomInterceptFit(coefficients, ratio, variance, reml, deviance, data)


def last_term_test(x: ArrayLike, y: ArrayLike, subject: ArrayLike) -> LastTermTest:
    """Compare maximum-likelihood fits with and without the last column of `x`. See `fit_random_intercept`."""
    data = _checked(x, y, subject)
    columns = data[0].shape[1]
    scalars, coefficients = _maximize(data, [columns, columns + 1], False)
    chi_square, estimate = np.maximum(scalars[0, 2] - scalars[1, 2], 0), coefficients[1, -1]
    return LastTermTest(estimate, chi_square, np.copysign(np.sqrt(chi_square), estimate))


def predict_intercepts(residuals: Array, subject: Array, ratio: Array) -> Array:
    """Each subject's shrunken mean residual. Subjects are numbered from 0; a NaN residual does not count."""
    summing, missing = _summing(subject), np.isnan(residuals)
    counts = np.bincount(subject)[:, None]
    if missing.any():
        residuals, counts = np.where(missing, 0, residuals), counts - summing @ missing
    return summing @ residuals * (ratio / (1 + counts * ratio))


def _summing(subject: Array) -> csr_array:
    ends = np.concatenate([[0], np.bincount(subject).cumsum()])
    return csr_array((np.ones(len(subject)), subject.argsort(kind="stable"), ends), (len(ends) - 1, len(subject)))


def _checked(x: ArrayLike, y: ArrayLike, subject: ArrayLike) -> tuple[Array, Array, Array]:
    x, y, subject = _plain(x, float), _plain(y, float), _plain(subject, None)
    if subject.ndim != 1 or not len(x) == len(y) == len(subject) > 0:
        raise InputError(f"x, y and subject have {len(x)}, {len(y)} and {subject.size} rows. Give each one per scan.")
    numbered = subject.dtype == np.intp and subject.view(np.uintp).max() < len(subject)
    if not numbered or np.count_nonzero(counts := np.bincount(subject)) < len(counts):
        _, subject, counts = np.unique(subject, return_inverse=True, return_counts=True)
    if not 1 < len(counts) < len(subject):
        raise InputError(
            f"there are {len(subject)} scans of {len(counts)} subjects, so variance within subjects cannot be told "
            "from that between them. Give several subjects, some with repeated scans."
        )
    return x.reshape(len(x), -1), subject, y.reshape(len(y), -1)


def _plain(values: ArrayLike, dtype: type | None) -> Array:
    """Contiguous and writable, as pandas' arrays are not: any other kind would be compiled for afresh."""
    array: Array = np.ascontiguousarray(values, dtype)
    return array if array.flags.writeable else array.copy()


def _maximize(data: tuple[Array, Array, Array], widths: list[int], reml: bool) -> tuple[Array, Array]:
    scalars, coefficients, independence = maximize(*data, np.array(widths), reml)
    if not math.isfinite(coefficients.sum()) and not (np.isfinite(data[0]).all() and np.isfinite(data[2]).all()):
        raise InputError("the model's data hold a missing or infinite value. Leave those rows out.")
    if independence < 1e-11 or len(data[0]) <= widths[-1]:
        raise InputError("a fixed effect is constant, or follows from the others. Leave it out, or give more scans.")
    return scalars, coefficients
