"""The simplified reference tissue models."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import InputError
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.fit import Flag, Solution
from positra.kinetics.model import ReferenceModel
from positra.kinetics.one_rate import RateFit, RateSearch
from positra.kinetics.steady import check_k2_prime, flag_where, judge
from positra.kinetics.weights import Weights

K2A_RANGE = (0.003, 1.0)


class _Simplified(ReferenceModel):
    _search: RateSearch

    def __init__(
        self, frames: Frames, reference: ArrayLike, weights: Weights, k2a_range: tuple[float, float], n_parameters: int
    ) -> None:
        if not 0 < k2a_range[0] < k2a_range[1] < np.inf:
            raise InputError(f"the range of k2a is {k2a_range}. Give two increasing rates above zero.")
        super().__init__(frames, reference, weights, n_parameters)
        self.k2a_range = k2a_range

    @abstractmethod
    def _parameters(self, fit: RateFit) -> tuple[dict[str, Array], dict[str, Array]]:
        """The estimates, and their variances for unit noise."""

    def solve_curves(self, curves: Array) -> Solution:
        fit = self._search.fit(curves)
        values, variances = self._parameters(fit)
        values["rss"], values["_position"] = fit.rss, fit.position
        values["aicc"], values["bic"] = self._criteria(fit.rss, self.n_parameters)
        variances["k2a"] = fit.z_z * (fit.rate / fit.gain) ** 2
        noise = fit.rss * (1 / (self.n_frames - self.n_parameters))
        errors = {name: np.sqrt(variance * noise) for name, variance in variances.items()}
        flags = flag_where(self._search.at_bound(fit.position), Flag.AT_BOUND)
        flags |= flag_where((values["r1"] < 0) | (values["k2"] < 0), Flag.NEGATIVE_RATE)
        return Solution(values, errors, flags | judge(values["bp_nd"] + 1, errors["bp_nd"]))

    def _settings(self) -> str:
        low, high = self.k2a_range
        return f"with k2a searched from {low:g} to {high:g}/min. Frames were {self._weighting}."


class SRTM(_Simplified):
    """Simplified reference tissue model (Lammertsma and Hume 1996).

    ``C = R1 R + (k2 - R1 k2a) R * exp(-k2a t)``, where ``*`` is convolution. k2a is found by a global search
    and then refined, so no start value is needed. The fit has ``r1``, ``k2``, ``k2a``, ``bp_nd``,
    ``k2_prime``, ``rss``, ``aicc`` and ``bic``.

    Parameters
    ----------
    frames, reference, weights
        As for `MRTM`.
    k2a_range : (float, float)
        The bounds of k2a, per minute. A fit that ends on one is flagged.
    """

    name = "SRTM"

    def __init__(
        self,
        frames: Frames,
        *,
        reference: ArrayLike,
        weights: Weights = "counts",
        k2a_range: tuple[float, float] = K2A_RANGE,
    ) -> None:
        super().__init__(frames, reference, weights, k2a_range, 3)
        self._search = RateSearch(self.reference, self._tails, self._root_weights, k2a_range)

    def _tails(self, rates: Array) -> Array:
        return self._timeline.convolve(self.reference, rates)

    def _parameters(self, fit: RateFit) -> tuple[dict[str, Array], dict[str, Array]]:
        scale, k2a, lifetime = self._search.per_length, fit.rate, 1 / fit.rate
        r1 = (fit.along - fit.gain * fit.lean) * scale
        k2 = fit.gain + r1 * k2a
        values = {"r1": r1, "k2": k2, "k2a": k2a, "bp_nd": k2 * lifetime - 1, "k2_prime": k2 / r1}
        by_gain, by_z = fit.lean * -scale, fit.lean_slope * -scale  # the derivatives of R1
        return values, {
            "r1": scale**2 + fit.variance(by_gain, by_z),
            "k2": k2a * k2a * (scale**2 + fit.variance(by_gain + lifetime, by_z + r1 / fit.gain)),
            "bp_nd": scale**2 + fit.variance(by_gain + lifetime, by_z - lifetime),
        }

    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        gain = values["k2"] - values["r1"] * values["k2a"]
        return np.outer(self.reference, values["r1"]) + self._search.tail(values["_position"]) * gain

    def methods(self) -> str:
        return (
            "Binding was estimated with the simplified reference tissue model (SRTM; Lammertsma and Hume 1996), "
            + self._settings()
        )


class SRTM2(_Simplified):
    """`SRTM` with k2' fixed (Wu and Carson 2002), which steadies noisy fits.

    The fit has ``r1``, ``k2``, ``k2a``, ``bp_nd``, ``rss``, ``aicc`` and ``bic``.

    Parameters
    ----------
    frames, reference, weights, k2a_range
        As for `SRTM`.
    k2_prime : float
        The reference region's efflux rate per minute. `fit_models` estimates it.
    """

    name = "SRTM2"

    def __init__(
        self,
        frames: Frames,
        *,
        reference: ArrayLike,
        k2_prime: float,
        weights: Weights = "counts",
        k2a_range: tuple[float, float] = K2A_RANGE,
    ) -> None:
        super().__init__(frames, reference, weights, k2a_range, 2)
        self.k2_prime = check_k2_prime(k2_prime)
        self._search = RateSearch(np.zeros(len(frames)), self._tails, self._root_weights, k2a_range)

    def _tails(self, rates: Array) -> Array:
        return self.reference + (self.k2_prime - rates[:, None]) * self._timeline.convolve(self.reference, rates)

    def _parameters(self, fit: RateFit) -> tuple[dict[str, Array], dict[str, Array]]:
        ratio = self.k2_prime / fit.rate
        values = {"r1": fit.gain, "k2": fit.gain * self.k2_prime, "k2a": fit.rate, "bp_nd": fit.gain * ratio - 1}
        variances = {"r1": fit.gain_gain, "k2": fit.gain_gain * self.k2_prime**2}
        return values, variances | {"bp_nd": ratio * ratio * (fit.gain_gain - 2 * fit.gain_z + fit.z_z)}

    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        return self._search.tail(values["_position"]) * values["r1"]

    def methods(self) -> str:
        return (
            f"Binding was estimated with the simplified reference tissue model at a fixed k2' of "
            f"{self.k2_prime:.4g}/min (SRTM2; Wu and Carson 2002), {self._settings()}"
        )
