"""Longitudinal ComBat."""

from typing import Any, ClassVar, Literal

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.harmonize.base import Names
from positra.harmonize.combat import ComBat, Regression, Shrinkage, Solver
from positra.harmonize.design import Layout


class LongitudinalComBat(ComBat):
    """ComBat that keeps each subject's own level over repeated scans (Beer et al. 2020).

    Parameters
    ----------
    subject : str
        The column that names the person.
    residual : {"msr", "reml"}
        The SD that batches are scaled to: that of the residuals about each subject's level, or the REML estimate.
        With few visits, ``"reml"`` inflates change within a subject.

    The other parameters are those of `ComBat`. Give the time of each scan among the covariates.

    Notes
    -----
    The model stores no subject. `transform` predicts each one's level from the scans that it is given, so new
    people are welcome, and a person's scans should be given together.
    """

    label: ClassVar[str] = "longitudinal ComBat"
    _citation: ClassVar[str] = "Beer et al. 2020"

    def __init__(
        self,
        batch: str,
        *,
        subject: str,
        residual: Literal["msr", "reml"] = "msr",
        covariates: Names = (),
        categorical: Names = (),
        features: Names | None = None,
        reference: Any = None,
        shrinkage: Shrinkage = "parametric",
        mean_only: bool = False,
    ) -> None:
        self.subject, self.residual = subject, residual
        options: dict[str, Any] = {"reference": reference, "shrinkage": shrinkage, "mean_only": mean_only}
        super().__init__(batch, covariates=covariates, categorical=categorical, features=features, **options)

    def _roles(self) -> dict[str, Any]:
        if self.residual not in ("msr", "reml"):
            raise InputError(f"residual is {self.residual!r}. Give 'msr' or 'reml'.")
        return {"subject": self.subject}

    def _solver(self, model: Array, subject: Array | None, batches: int) -> Solver:
        from positra.stats.mixed import fit_random_intercept

        assert subject is not None
        codes = np.unique(subject, return_inverse=True)[1]

        def solve(y: Array) -> Regression:
            fit = fit_random_intercept(model[:, 1:], y, codes)
            coefficients = fit.coefficients
            residuals = fit.residuals()
            coefficients[1:batches] += coefficients[0]
            variance = fit.residual_variance if self.residual == "reml" else np.nan
            return Regression(coefficients, residuals, variance, fit.ratio)

        return solve

    def _keep(self, offsets: Array, ratio: Array) -> None:
        self.offsets_, self.ratio_ = offsets, ratio

    def _add_subjects(self, gap: Array, layout: Layout, chunk: slice) -> None:
        from positra.stats.mixed import predict_intercepts

        assert layout.subject is not None
        below = gap + self.offsets_[:, chunk].take(layout.batch, axis=0)
        gap -= predict_intercepts(below, layout.subject, self.ratio_[chunk]).take(layout.subject, axis=0)
