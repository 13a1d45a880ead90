"""ComBat, and the core that its variants share: they differ in the regression that comes first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import InputError
from positra.core.typing import Array, Mask
from positra.harmonize import shrinkage
from positra.harmonize.base import Harmonizer, Names
from positra.harmonize.design import Layout, independent

Shrinkage = Literal["parametric", "nonparametric", "none"]
_CHUNK_VALUES = 262_144  # a chunk and its temporaries stay in the cache
_FLAT = 1e-9


class Regression(NamedTuple):
    """For several features: coefficients and residuals. A mixed model adds its variance and variance ratio."""

    coefficients: Array
    residuals: Array
    variance: Array | float = np.nan
    ratio: Array | float = 0.0


Solver = Callable[[Array], Regression]


class _Estimates(NamedTuple):
    """What the regression leaves for each feature. `counts`, `means` and `squares` are of residuals by batch."""

    coefficients: Array
    counts: Array
    means: Array
    squares: Array
    variance: Array
    ratio: Array


class ComBat(Harmonizer):
    """Remove each batch's shift and scale from each feature, keeping the effects of covariates.

    Parameters
    ----------
    batch : str
        The column that names the tracer, scanner or site.
    covariates : sequence of str
        Columns whose effects are biology, and stay. Text is categorical. Never give the outcome to be predicted.
    categorical : sequence of str
        Covariates whose numbers are codes.
    features : sequence of str, optional
        The default is every other column of numbers.
    reference : optional
        A batch that stays as it is, and that the others are mapped to. The default is the pooled scale.
    shrinkage : {"parametric", "nonparametric", "none"}
        How a batch's effects are pooled over the features. One feature is never shrunk.
    mean_only : bool
        Leave each batch's variance alone.

    Attributes
    ----------
    mean_, sd_ : ndarray, shape (n_features,)
    coefficients_ : ndarray, shape (n_columns, n_features)
        Of the covariates, as `design_` codes them.

    Notes
    -----
    Any difference between the batches' people that no covariate explains, such as the share who have amyloid, is
    removed too (Johnson et al. 2007; Fortin et al. 2018). See `Harmonizer` for inputs and other attributes.

    Examples
    --------
    >>> import pandas as pd
    >>> scans = pd.DataFrame({"site": ["a", "a", "b", "b"], "suvr": [1.0, 1.2, 2.0, 2.4]})
    >>> ComBat("site", reference="a").fit_transform(scans)["suvr"].round(2).tolist()
    [1.0, 1.2, 1.03, 1.17]
    """

    label: ClassVar[str] = "ComBat"
    _citation: ClassVar[str] = "Johnson et al. 2007; Fortin et al. 2018"

    def __init__(
        self,
        batch: str,
        *,
        covariates: Names = (),
        categorical: Names = (),
        features: Names | None = None,
        reference: Any = None,
        shrinkage: Shrinkage = "parametric",
        mean_only: bool = False,
    ) -> None:
        self.batch = batch
        self.covariates = covariates
        self.categorical = categorical
        self.features = features
        self.reference = reference
        self.shrinkage = shrinkage
        self.mean_only = mean_only

    def fit_arrays(self, values: Array, layout: Layout, *, sets: int = 1) -> None:
        """With several `sets`, the columns are that many tables side by side, each with its own priors."""
        if self.shrinkage not in ("parametric", "nonparametric", "none"):
            raise InputError(f"shrinkage is {self.shrinkage!r}. Give 'parametric', 'nonparametric' or 'none'.")
        if self.shrinkage == "nonparametric" and values.shape[1] > shrinkage.MAX_NONPARAMETRIC:
            raise InputError(
                f"nonparametric shrinkage compares every pair of features, and its limit is "
                f"{shrinkage.MAX_NONPARAMETRIC:,} of them. For {values.shape[1]:,}, use parametric shrinkage."
            )
        found, batches = self._regress(values, layout), len(self.design_.batches)
        weights = found.counts
        if self.reference is not None:
            weights = weights * (np.arange(batches) == self._reference())[:, None]
            self._refuse((weights.sum(axis=0) < 2) & found.counts.any(axis=0), "too few values in the reference batch")
        total = np.maximum(weights.sum(axis=0), 1)
        self.counts_, self.coefficients_ = found.counts, found.coefficients[batches:].copy()
        self.mean_ = np.einsum("bk,bk->k", weights, found.coefficients[:batches]) / total
        variance = np.sum(found.squares, axis=0, where=weights > 0) / total
        self.sd_ = np.sqrt(np.where(np.isnan(found.variance), variance, found.variance))
        offsets = found.coefficients[:batches]  # in place, as images have many features
        size = _FLAT * np.maximum(offsets.max(axis=0), -offsets.min(axis=0))
        np.subtract(offsets, self.mean_, out=offsets, where=found.counts > 0)
        self._keep(offsets, found.ratio)
        self._shrink(offsets, size, found, sets)

    def apply_arrays(self, values: Array, layout: Layout) -> Array:
        result, batch = np.empty_like(values), layout.batch
        x = np.column_stack([np.ones(len(values)), layout.x])
        for b in np.intersect1d(np.flatnonzero(~self.counts_.all(axis=1)), batch):
            unknown = np.flatnonzero(self.counts_[b] == 0)
            if len(k := unknown[~np.isnan(values[np.ix_(batch == b, unknown)]).all(axis=0)]):
                raise InputError(
                    f"the feature {self._name(k[0])} had no training value in {self.design_.batches[b]!r}, so it "
                    "cannot be harmonized there. Leave those values out, or fit again."
                )

        def adjust(chunk: slice) -> None:  # written as a change to y, so that an untouched value keeps every bit
            y, inverse = values[:, chunk], 1 / self.scale_[:, chunk]
            change = x @ np.vstack([self.mean_[chunk], self.coefficients_[:, chunk]])
            change -= y
            if not np.isfinite(x[:, 0] @ change).all():
                self._check_finite(y, chunk.start)
            self._add_subjects(change, layout, chunk)
            change *= (1 - inverse).take(batch, axis=0)
            change -= (self.shift_[:, chunk] * inverse).take(batch, axis=0)
            np.add(y, change, out=result[:, chunk], casting="same_kind")

        run_chunks(adjust, values.shape[1], size=_chunk_size(values), step="Harmonizing")
        return result

    def _solver(self, model: Array, subject: Array | None, batches: int) -> Solver:
        """The regression of complete features on `model`, whose first columns indicate `batches` batches."""
        inverse = np.linalg.solve(model.T @ model, model.T)

        def solve(y: Array) -> Regression:
            fitted = model @ (coefficients := inverse @ y)
            return Regression(coefficients, np.subtract(y, fitted, out=fitted))

        return solve

    def _keep(self, offsets: Array, ratio: Array) -> None:
        """Store what `_add_subjects` needs."""

    def _add_subjects(self, gap: Array, layout: Layout, chunk: slice) -> None:
        """Add each subject's own level to `gap`, the expected values less the observed."""

    def _description(self) -> str:
        how = "without shrinkage" if self.shrinkage == "none" else f"with {self.shrinkage} empirical Bayes"
        how += ", for means only" * self.mean_only
        how += "" if self.reference is None else f", onto the scale of {self.reference}"
        return f"by {self.label} ({self._citation}), {how}"

    def _reference(self) -> int:
        return self.design_.position(self.reference)

    def _refuse(self, features: Mask, cause: str) -> None:
        if features.any():
            raise InputError(f"the feature {self._name(int(features.argmax()))} has {cause}. Leave it out.")

    def _regress(self, values: Array, layout: Layout) -> _Estimates:
        batches, features = len(self.design_.batches), values.shape[1]
        model = np.hstack([np.eye(batches)[layout.batch], layout.x])
        complete, ones = self._solver(model, layout.subject, batches), np.ones(len(model))
        coefficients, counts = np.zeros((model.shape[1], features)), np.zeros((batches, features), np.int32)
        means, squares = np.zeros((2, batches, features))
        found = _Estimates(coefficients, counts, means, squares, np.full(features, np.nan), np.zeros(features))

        def record(where: Any, fit: Regression, indicators: Array, terms: Any = slice(None)) -> None:
            counts = indicators.sum(axis=0)[:, None]
            found.coefficients[terms, where], found.counts[:, where] = fit.coefficients, counts
            found.variance[where], found.ratio[where] = fit.variance, fit.ratio
            if layout.subject is not None:  # least squares leaves no mean
                found.means[:, where] = indicators.T @ fit.residuals / np.maximum(counts, 1)
            found.squares[:, where] = indicators.T @ np.square(fit.residuals, out=fit.residuals)

        def regress(chunk: slice) -> None:
            y = values[:, chunk].astype(float, copy=False)
            if np.isfinite(ones @ y).all():
                return record(chunk, complete(y), model[:, :batches])
            self._check_finite(y, chunk.start)
            for present, columns in _patterns(y):
                part, where = model[present], chunk.start + columns
                terms = np.flatnonzero(part.any(axis=0))
                fixed = terms[: len(terms) - self.design_.n_bends]
                if len(part) <= len(fixed) or not independent(part[:, fixed]):
                    self._refuse(np.arange(features) == where[0], f"too few values ({len(part)}) for the model")
                subject = None if layout.subject is None else layout.subject[present]
                solve = complete if present.all() else self._solver(part[:, terms], subject, (terms < batches).sum())
                record(where, solve(y[np.ix_(present, columns)]), part[:, :batches], terms[:, None])

        run_chunks(regress, features, size=_chunk_size(values), step="Fitting")
        return found

    def _shrink(self, offsets: Array, size: Array, found: _Estimates, sets: int) -> None:
        """Set `shift_` and `scale_`. A feature with an SD under `size` stays out of the priors, and is only shifted."""
        varies, shape = self.sd_ > size, (-1, len(size) // sets)
        sd, self.shift_, self.scale_ = np.where(varies, self.sd_, np.inf), np.empty_like(offsets), np.ones_like(offsets)

        def shrink(rows: slice) -> None:
            n, shift = found.counts[rows] * varies.astype(float), offsets[rows] + found.means[rows]
            g, d = shift / sd, (found.squares[rows] - n * found.means[rows] ** 2) / np.maximum(n - 1, 1) / sd**2
            if self.shrinkage != "none":
                pool = getattr(shrinkage, self.shrinkage)
                g, d = (
                    x.reshape(n.shape) for x in pool(*(x.reshape(shape) for x in (g, d, n)), mean_only=self.mean_only)
                )
            if not self.mean_only or self.shrinkage == "none":
                for b, k in np.argwhere((n == 1) & (d < _FLAT)):
                    self._refuse(np.arange(len(sd)) == k, f"one value in {self.design_.batches[rows.start + b]!r}")
            self.shift_[rows] = np.where(n > 0, g * self.sd_, shift * (np.abs(shift) > size))
            if not self.mean_only:
                np.sqrt(d, out=self.scale_[rows], where=(n > 0) & (d > _FLAT**2))

        run_chunks(shrink, len(offsets), size=max(50_000 // len(sd), 1), step="Shrinking")
        if self.reference is not None:
            self.shift_[self._reference()], self.scale_[self._reference()] = 0, 1


def _chunk_size(values: Array) -> int:
    return max(_CHUNK_VALUES // len(values) // 16, 4) * 16


def _patterns(y: Array) -> Iterator[tuple[Mask, Array]]:
    """The rows that hold values and the columns that share them, for each pattern of gaps but the empty one."""
    present, groups = ~np.isnan(y), dict[bytes, list[int]]()
    for k, key in enumerate(np.packbits(present, axis=0).T):
        groups.setdefault(key.tobytes(), []).append(k)
    return ((present[:, columns[0]], np.array(columns)) for columns in groups.values() if present[:, columns[0]].any())
