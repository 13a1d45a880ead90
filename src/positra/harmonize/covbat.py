"""CovBat."""

from typing import Any, ClassVar

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.harmonize.base import Names
from positra.harmonize.combat import ComBat, Shrinkage
from positra.harmonize.design import Layout


class CovBat(ComBat):
    """ComBat, then the same for the principal components of its residuals, so that covariances match too
    (Chen et al. 2022).

    Parameters
    ----------
    explained : float
        Adjust the fewest components that hold more than this share of the variance.

    The other parameters are those of `ComBat`. A missing value counts as an average one in a scan's scores.
    """

    label: ClassVar[str] = "CovBat"
    _citation: ClassVar[str] = "Chen et al. 2022"

    def __init__(
        self,
        batch: str,
        *,
        explained: float = 0.95,
        covariates: Names = (),
        categorical: Names = (),
        features: Names | None = None,
        reference: Any = None,
        shrinkage: Shrinkage = "parametric",
    ) -> None:
        self.explained = explained
        super().__init__(
            batch,
            covariates=covariates,
            categorical=categorical,
            features=features,
            reference=reference,
            shrinkage=shrinkage,
        )

    def fit_arrays(self, values: Array, layout: Layout) -> None:  # type: ignore[override]
        if not 0 < self.explained < 1:
            raise InputError(f"explained is {self.explained}. Give a share between 0 and 1, such as 0.95.")
        super().fit_arrays(values, layout)
        residuals, total = self._residuals(super().apply_arrays(values, layout), layout), self.counts_.sum(axis=0)
        present = ~np.isnan(residuals)
        self.centre_ = residuals.sum(axis=0, where=present) / np.maximum(total, 1)
        residuals -= self.centre_
        residuals[~present] = 0
        spread = np.sqrt(np.einsum("nk,nk->k", residuals, residuals) / np.maximum(total - 1, 1))
        self.spread_ = np.where(self.sd_ > 1e-9 * np.abs(self.mean_), spread, 0)
        residuals *= self._inverse_spread()
        self.components_ = _components(residuals, self.explained)

        self.score_shift_, self.score_scale_ = np.zeros((2, len(self.shift_), len(self.components_)))
        if len(self.components_):
            scores = ComBat(self.batch, reference=self.reference, shrinkage="none")
            scores.design_, scores.features_ = self.design_, None
            observed = np.where(present.any(axis=1, keepdims=True), residuals @ self.components_.T, np.nan)
            scores.fit_arrays(observed, Layout(layout.batch, layout.x[:, :0]))
            self.score_scale_ = 1 / scores.scale_ - 1
            self.score_shift_ = -scores.mean_ * self.score_scale_ - scores.shift_ / scores.scale_

    def apply_arrays(self, values: Array, layout: Layout) -> Array:
        result = super().apply_arrays(values, layout)
        residuals = self._residuals(result, layout)
        residuals -= self.centre_
        residuals *= self._inverse_spread()
        scores = np.nan_to_num(residuals, copy=False) @ self.components_.T
        change = scores * self.score_scale_[layout.batch] + self.score_shift_[layout.batch]
        np.matmul(change, self.components_, out=residuals)
        residuals *= self.spread_
        return np.add(result, residuals, out=result, casting="same_kind")

    def _residuals(self, harmonized: Array, layout: Layout) -> Array:
        expected = layout.x @ self.coefficients_
        expected += self.mean_
        return np.subtract(harmonized, expected, out=expected)

    def _inverse_spread(self) -> Array:
        return np.divide(1, self.spread_, out=np.zeros_like(self.spread_), where=self.spread_ > 0)


def _components(centred: Array, explained: float) -> Array:
    """The leading principal axes, as rows, from the smaller of the two cross-product matrices."""
    wide = centred.shape[1] > len(centred)
    variances, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    variances, vectors = variances[::-1], vectors[:, ::-1]
    count = min(np.searchsorted(variances.cumsum(), explained * variances.sum(), "right") + 1, (variances > 0).sum())
    return (vectors[:, :count] / np.sqrt(variances[:count])).T @ centred if wide else vectors[:, :count].T.copy()
