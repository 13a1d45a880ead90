"""GAM-ComBat."""

from typing import Any, ClassVar

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.harmonize.base import Names, listed
from positra.harmonize.combat import ComBat, Regression, Shrinkage, Solver

_PENALTIES = np.logspace(3, -9, 121)  # over the largest squared singular value; the smoothest comes first


class GAMComBat(ComBat):
    """ComBat that keeps a curved effect of a covariate, such as age (Pomponio et al. 2020).

    Parameters
    ----------
    smooth : sequence of str
        Each is a natural cubic spline with 10 knots, which goes on straight beyond the training range. Each feature
        takes the penalty on curvature that generalized cross-validation favours, so no choice is random.

    The other parameters are those of `ComBat`.
    """

    label: ClassVar[str] = "GAM-ComBat"
    _citation: ClassVar[str] = "Pomponio et al. 2020"

    def __init__(
        self,
        batch: str,
        *,
        smooth: Names,
        covariates: Names = (),
        categorical: Names = (),
        features: Names | None = None,
        reference: Any = None,
        shrinkage: Shrinkage = "parametric",
        mean_only: bool = False,
    ) -> None:
        self.smooth = smooth
        shared = {"covariates": covariates, "categorical": categorical}
        super().__init__(
            batch, **shared, features=features, reference=reference, shrinkage=shrinkage, mean_only=mean_only
        )

    def _roles(self) -> dict[str, Any]:
        if not listed(self.smooth):
            raise InputError("GAM-ComBat needs a smooth covariate. Name one, such as age.")
        return {"smooth": listed(self.smooth)}

    def _solver(self, model: Array, subject: Array | None, batches: int) -> Solver:
        """In the singular vectors of the bends, less what the other columns explain, a penalty only rescales."""
        rows, plain = len(model), model.shape[1] - self.design_.n_bends
        linear = super()._solver(model[:, :plain], subject, batches)
        bends = linear(model[:, plain:])
        left, singular, right = np.linalg.svd(bends.residuals, full_matrices=False)
        largest = max(singular[0], 1e-6 * np.linalg.norm(model[:, plain:]))
        gains = singular / (singular**2 + _PENALTIES[:, None] * largest**2)
        kept = gains * singular
        freedom = rows - plain - kept.sum(axis=1, keepdims=True)
        inflation = np.where(freedom >= 0.9 * min(rows - plain, 2), np.maximum(freedom, 0.5) ** -2.0, 1e30)

        def solve(y: Array) -> Regression:
            fit = linear(y)
            scores = left.T @ fit.residuals
            squares = np.einsum("nk,nk->k", fit.residuals, fit.residuals) - (kept * (2 - kept)) @ scores**2
            best = (np.abs(squares) * inflation).argmin(axis=0)
            curve = right.T @ (gains[best].T * scores)
            coefficients = np.vstack([fit.coefficients - bends.coefficients @ curve, curve])
            return Regression(coefficients, fit.residuals - bends.residuals @ curve)

        return solve
