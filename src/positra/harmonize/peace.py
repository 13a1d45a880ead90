"""PEACE."""

import warnings
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import FitWarning, InputError
from positra.core.typing import Array
from positra.harmonize.base import Harmonizer, Names
from positra.harmonize.design import Layout
from positra.harmonize.mixture import Parameters, find_mode, log_joint, second_class, statistics

MAX_FEATURES = 5000
_KEPT_DRAWS = 100


def peace_is_installed() -> bool:
    return find_spec("numpyro") is not None


class PEACE(Harmonizer):
    """Harmonize bimodal features, when the batches differ in their shares of the two modes (Bilgel 2023).

    Each scan belongs to one of two classes, such as amyloid-negative and positive, and a batch shifts and scales
    both alike. Fitting needs the ``learn`` extra; applying a fitted model does not.

    Parameters
    ----------
    reference : optional
        The batch that stays as it is. The default is the largest.
    chains, warmup, draws : int
        The number of chains, and the steps of each that tune the sampler and that are kept.
    random_state : int

    The other parameters are those of `ComBat`.

    Attributes
    ----------
    diagnostics_ : dict
        The largest split ``r_hat``, the fewest ``effective_draws``, and the number of ``divergences``.
    share_ : ndarray, shape (n_batches,)
        Each batch's share of the class with the higher values.
    """

    label: ClassVar[str] = "PEACE"

    def __init__(
        self,
        batch: str,
        *,
        covariates: Names = (),
        categorical: Names = (),
        features: Names | None = None,
        reference: Any = None,
        chains: int = 4,
        warmup: int = 200,
        draws: int = 250,
        random_state: int = 0,
    ) -> None:
        self.batch, self.covariates, self.categorical, self.features = batch, covariates, categorical, features
        self.reference, self.random_state = reference, random_state
        self.chains, self.warmup, self.draws = chains, warmup, draws

    def fit_arrays(self, values: Array, layout: Layout) -> None:
        self._check(values)
        from positra.harmonize.sampler import sample

        batch, batches = layout.batch, len(self.design_.batches)
        self.reference_ = (
            int(np.bincount(batch).argmax()) if self.reference is None else self.design_.position(self.reference)
        )
        masked = np.ma.masked_invalid(values.astype(float))
        mean, sd = masked.mean(axis=0).filled(0), masked.std(axis=0, ddof=1).filled(0)
        self.varying_ = np.flatnonzero(sd > 1e-9 * np.abs(mean))
        if not len(self.varying_):
            raise InputError("every feature is constant, so there are no classes to find. Give features that vary.")
        self.mean_, self.sd_ = mean[self.varying_], sd[self.varying_]
        y, x = self._standardized(values, layout)
        data = [statistics(y[batch == b], x[batch == b]) for b in range(batches)]
        for b in range(batches):
            if len(scarce := np.flatnonzero((~np.isnan(y[batch == b])).sum(axis=0) < 2)):
                name, where = self._name(self.varying_[scarce[0]]), self.design_.batches[b]
                raise InputError(f"the feature {name} has fewer than two values in {where!r}. Leave it out.")
        shift_scale = np.array([np.sqrt(np.nanmean((y[batch == b] * self.sd_) ** 2)) for b in range(batches)])
        mode = find_mode(y, x, batch, self.reference_, data)
        steps = {"chains": self.chains, "warmup": self.warmup, "draws": self.draws, "seed": self.random_state}
        found, self.diagnostics_ = sample(data, mode, self.reference_, self.sd_, shift_scale, **steps)

        self.shift_, self.scale_ = np.zeros((batches, len(sd))), np.ones((batches, len(sd)))
        self.shift_[:, self.varying_] = found.shift.mean(axis=0) * self.sd_
        self.scale_[:, self.varying_] = found.scale.mean(axis=0)
        higher = np.diff(found.coefficients[:, :, 0].sum(axis=-1)) > 0
        self.share_ = np.where(higher, found.share, 1 - found.share).mean(axis=0)
        kept = np.linspace(0, len(found.sd) - 1, min(_KEPT_DRAWS, len(found.sd))).astype(int)
        self.draws_ = {name: part[kept] for name, part in found._asdict().items()}
        if not self.converged:
            message = f"PEACE may not have converged: {self._diagnosis()}. Give more warmup and draws, or use ComBat."
            warnings.warn(message, FitWarning, stacklevel=3)

    @property
    def converged(self) -> bool:
        found = self.diagnostics_
        return found["r_hat"] < 1.05 and found["divergences"] <= 0.01 * self.chains * self.draws

    def apply_arrays(self, values: Array, layout: Layout) -> Array:
        self._check_finite(values)
        (y, x), result, draws = self._standardized(values, layout), values.copy(), Parameters(**self.draws_)
        for b in np.setdiff1d(layout.batch, self.reference_):
            rows = np.flatnonzero(layout.batch == b)
            result[np.ix_(rows, self.varying_)] = _average(y[rows], x[rows], draws, b) * self.sd_ + self.mean_
        return result

    def _standardized(self, values: Array, layout: Layout) -> tuple[Array, Array]:
        return (values[:, self.varying_] - self.mean_) / self.sd_, np.column_stack([np.ones(len(values)), layout.x])

    def _check(self, values: Array) -> None:
        self._check_finite(values)
        if values.shape[1] > MAX_FEATURES:
            raise InputError(f"PEACE's limit is {MAX_FEATURES:,} features. For {values.shape[1]:,}, use ComBat.")
        if self.chains < 2 or min(self.warmup, self.draws) < 10:
            raise InputError("PEACE's diagnostics need 2 or more chains, with 10 or more warmup steps and draws.")
        if not peace_is_installed():
            raise InputError(
                "fitting PEACE needs NumPyro. Install Positra with its extra, as in pip install '.[learn]'."
            )

    def _diagnosis(self) -> str:
        found = self.diagnostics_
        return (
            f"split R-hat at most {found['r_hat']:.3f}, at least {found['effective_draws']:.0f} effective draws, "
            f"{found['divergences']} divergences"
        )

    def _description(self) -> str:
        return (
            f"by PEACE (Bilgel 2023) onto the scale of {self.design_.batches[self.reference_]}, with {self.chains} "
            f"chains of {self.warmup} warm-up steps and {self.draws} draws of NUTS ({self._diagnosis()})"
        )


def _average(y: Array, x: Array, draws: Parameters, batch: int) -> Array:
    """The harmonized values of one batch's scans, averaged over classes and draws."""
    inverse, count = 1 / draws.scale[:, batch], len(draws.sd)
    restored = (draws.coefficients * (1 - inverse)[:, None, None] / count).reshape(2 * count, -1)

    def work(chunk: slice) -> Array:
        second = second_class(log_joint(statistics(y[chunk], x[chunk]), draws, batch))
        means = np.stack([1 - second, second], axis=1).reshape(2 * count, -1).T @ restored
        return np.einsum("np,npk->nk", x[chunk], means.reshape(*x[chunk].shape, -1))

    means = np.concatenate(run_chunks(work, len(y), size=2048, step="Harmonizing"))
    return y * inverse.mean(axis=0) - (draws.shift[:, batch] * inverse).mean(axis=0) + means
