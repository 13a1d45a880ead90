"""Linear methods that hold from a time t* on: Logan, MA1, MRTM0 and Patlak.

I[x] is the running integral. Every term is a mean over a frame, so a relation that holds at each moment
holds exactly for the frames. The integrals use all frames, and the regressions those after t*.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.fit import Solution
from positra.kinetics.input_function import InputFunction, PlasmaModel
from positra.kinetics.integral_noise import TYPICAL_RATE, IntegralNoise
from positra.kinetics.linear import LinearFit, least_squares
from positra.kinetics.lines import logan_line, shared_line
from positra.kinetics.model import Model, ReferenceModel
from positra.kinetics.steady import Glucose, check_k2_prime, judge, start_at
from positra.kinetics.timeline import timeline_of
from positra.kinetics.weights import Weights


class Graphical(Model):
    """A regression on the frames after `t_star_min`. ``plot`` gives its points."""

    t_star_min: float
    outcome: str
    axes = ("", "")
    fits_activity = True  # whether the residuals are in activity, so that AICc compares with other models'
    _input: Array  # the input, its integral, and the signal from blood: frame means
    _area: Array
    _blood: Array | None = None
    _tissue_share = 1.0

    def _window(self, t_star_min: float, emphasis: Array | float, typical: Array) -> None:
        self.t_star_min, precision = float(t_star_min), self.weights
        start_at(self, t_star_min, emphasis)
        self._late = slice(int(np.flatnonzero(self.weights)[0]), None)
        if self.outcome != "ki":
            columns = np.array([self._area, typical, self._input][: self.n_parameters])
            divisor = 1.0 if self.fits_activity else np.where(typical > 0, typical, np.inf)
            self._noise = IntegralNoise(self.frames, columns, precision, self._root_weights / divisor)

    def widening(self, intercept: Array) -> Array | float:
        """How many times the outcome's standard error exceeds that of a plain regression."""
        return 1.0 if self.outcome == "ki" else self._noise.widening(intercept)

    def _tissue(self, curves: Array) -> Array:
        return curves if self._blood is None else (curves - self._blood) * (1 / self._tissue_share)

    def _signal(self, tissue: Array) -> Array:
        """The measured signal from the tissue's; NaN before t*, where the model makes no claim."""
        signal = tissue if self._blood is None else tissue * self._tissue_share + self._blood
        signal[: self._late.start] = np.nan
        return signal

    def plot(self, curve: ArrayLike) -> tuple[Array, Array]:
        """The x and y of one curve's Logan plot, for every frame."""
        tissue = self._tissue(np.asarray(curve, dtype=float)[:, None])[:, 0]
        with np.errstate(all="ignore"):
            return self._area / tissue, timeline_of(self.frames).integral @ tissue / tissue

    def _solution(self, values: dict[str, Array], errors: dict[str, Array], rss: Array) -> Solution:
        """`values` holds the slope under the outcome's name; BPND is the slope less one."""
        slope = values[self.outcome]
        if self.outcome != "ki":
            errors[self.outcome] *= self.widening(values["intercept"])
        flags = judge(slope, errors[self.outcome])
        if self.outcome == "bp_nd":
            values["bp_nd"] = slope - 1
        values["rss"] = rss
        values["aicc"], values["bic"] = self._criteria(rss, self.n_parameters)
        return Solution(values, errors, flags)

    def _line(self, rows: Array) -> Solution:
        slope, intercept, slope_error, intercept_error, rss = rows
        errors = {self.outcome: slope_error, "intercept": intercept_error}
        return self._solution({self.outcome: slope, "intercept": intercept}, errors, rss)

    def _spread(self, fit: LinearFit, variance: Array) -> Array:
        return np.sqrt(variance * fit.rss / (self.n_frames - self.n_parameters))

    def _from(self) -> str:
        return f"on the {self.n_frames} frames from t* = {self.t_star_min:.4g} min"


class _FromPlasma(Graphical, PlasmaModel):
    def __init__(
        self,
        frames: Frames,
        *,
        blood: InputFunction,
        t_star_min: float,
        vb: float = 0.0,
        delay_min: float = 0.0,
        weights: Weights = "counts",
        tissue: ArrayLike | None = None,
    ) -> None:
        PlasmaModel.__init__(self, frames, blood, vb, delay_min, weights, tissue, 2)
        (self._input, whole), self._area = blood.frame_means(frames, delay_min), blood.convolve(frames, 0.0, delay_min)
        if vb:
            self._blood, self._tissue_share = vb * whole[:, None], 1 - vb
        self._window(
            t_star_min, _emphasis(self, weights, self._typical), blood.convolve(frames, TYPICAL_RATE, delay_min)
        )


class _FromReference(Graphical, ReferenceModel):
    _n_terms = 2

    def __init__(self, frames: Frames, *, reference: ArrayLike, t_star_min: float, weights: Weights = "counts") -> None:
        ReferenceModel.__init__(self, frames, reference, weights, self._n_terms)
        self._input, self._area = self.reference, self._timeline.integral @ self.reference
        typical = self._timeline.convolve(self.reference, TYPICAL_RATE)
        self._window(t_star_min, _emphasis(self, weights, self.reference), typical)


def _emphasis(model: Graphical, weights: Weights, typical: Array) -> Array | float:
    """A point on a Logan plot is divided by the curve, so its variance from counting is divided by its square."""
    return typical**2 if not model.fits_activity and isinstance(weights, str) and weights == "counts" else 1.0


class _LoganPlot(Graphical):
    fits_activity = False

    def solve_curves(self, curves: Array) -> Solution:
        tissue, late = self._tissue(curves), self._late
        integral = timeline_of(self.frames).integral[late] @ tissue
        return self._line(logan_line(self._area[late], integral, tissue[late], self.weights[late]))

    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        slope = values[self.outcome] + (self.outcome == "bp_nd")
        integral = timeline_of(self.frames).integral @ self._tissue(curves)
        return self._signal((integral - np.outer(self._area, slope)) / values["intercept"])


class _PatlakPlot(Graphical):
    outcome, _chunks_at_once = "ki", 4

    def solve_curves(self, curves: Array) -> Solution:
        late = self._late
        rows = shared_line(self._area[late], self._input[late], self._tissue(curves)[late], self.weights[late])
        if self._blood is not None:
            rows[-1] *= self._tissue_share**2
        return self._line(rows)

    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        return self._signal(np.outer(self._area, values["ki"]) + np.outer(self._input, values["intercept"]))

    def plot(self, curve: ArrayLike) -> tuple[Array, Array]:
        """The x and y of one curve's Patlak plot, for every frame."""
        with np.errstate(all="ignore"):
            return self._area / self._input, self._tissue(np.asarray(curve, dtype=float)[:, None])[:, 0] / self._input


class Logan(_LoganPlot, _FromPlasma):
    """Logan plot (Logan et al. 1990): ``I[C] / C = VT I[Cp] / C + intercept``.

    The fit has ``vt``, ``intercept``, ``rss``, ``aicc`` and ``bic``; the last three are of the plot's points.
    Noise lowers VT, so prefer `MA1` for voxels.

    Parameters
    ----------
    frames, blood, weights, tissue
        As for `OneTCM`.
    t_star_min : float
        Frames whose middle is at or after this time are fitted. `fit_models` chooses it.
    vb : float
        The share of whole blood to take out of the curves first.
    delay_min : float
    """

    name, outcome, axes = "Logan", "vt", ("I[Cp] / C (min)", "I[C] / C (min)")

    def methods(self) -> str:
        return f"VT was estimated by the Logan plot (Logan et al. 1990) {self._from()}. {self._settings()}"


class MA1(_FromPlasma):
    """Multilinear analysis (Ichise et al. 2002): ``C = (I[C] - VT I[Cp]) / intercept``.

    This is the Logan equation solved for the noisy term, which removes most of its bias. Parameters and
    estimates are those of `Logan`.
    """

    name, outcome, axes = "MA1", "vt", Logan.axes
    predict_curves = _LoganPlot.predict_curves

    def solve_curves(self, curves: Array) -> Solution:
        tissue, late = self._tissue(curves), self._late
        integral = timeline_of(self.frames).integral[late] @ tissue
        fit = least_squares(self._area[None, late], integral[None], tissue[late], self._root_weights[late])
        (gain, loss), inverse = fit.coefficients, fit.inverse
        vt, intercept = -gain / loss, 1 / loss
        variance = (inverse[0, 0] + vt * (2 * inverse[0, 1] + vt * inverse[1, 1])) * intercept**2
        errors = {"vt": self._spread(fit, variance), "intercept": self._spread(fit, inverse[1, 1]) * intercept**2}
        return self._solution({"vt": vt, "intercept": intercept}, errors, fit.rss * self._tissue_share**2)

    def methods(self) -> str:
        return f"VT was estimated by multilinear analysis (MA1; Ichise et al. 2002) {self._from()}. {self._settings()}"


class Patlak(_PatlakPlot, _FromPlasma):
    """Patlak plot (Patlak et al. 1983): ``C = Ki I[Cp] + intercept Cp``.

    The scan may start late, as long as the input starts at the injection. The fit has ``ki``, ``intercept``,
    ``rss``, ``aicc`` and ``bic``.

    Parameters
    ----------
    frames, blood, t_star_min, vb, delay_min, weights, tissue
        As for `Logan`.
    glucose_mmol_l, lumped_constant
        As for `IrreversibleTwoTCM`.
    """

    name, axes = "Patlak", ("I[Cp] / Cp (min)", "C / Cp")

    def __init__(
        self,
        frames: Frames,
        *,
        blood: InputFunction,
        t_star_min: float,
        vb: float = 0.0,
        delay_min: float = 0.0,
        weights: Weights = "counts",
        tissue: ArrayLike | None = None,
        glucose_mmol_l: float | None = None,
        lumped_constant: float = 0.65,
    ) -> None:
        self._glucose = Glucose(glucose_mmol_l, lumped_constant)
        shared: dict[str, Any] = {"vb": vb, "delay_min": delay_min, "weights": weights, "tissue": tissue}
        super().__init__(frames, blood=blood, t_star_min=t_star_min, **shared)

    def solve_curves(self, curves: Array) -> Solution:
        solution = super().solve_curves(curves)
        self._glucose.add_rate(solution.values, solution.errors)
        return solution

    def methods(self) -> str:
        text = f"Ki was estimated by the Patlak plot (Patlak et al. 1983) {self._from()}. {self._settings()}"
        return text + self._glucose.methods()


class LoganRef(_LoganPlot, _FromReference):
    """Reference Logan plot (Logan et al. 1996): ``I[C] / C = (1 + BPND) (I[R] + R / k2') / C + intercept``.

    The fit has ``bp_nd``, ``intercept``, ``rss``, ``aicc`` and ``bic``; the last three are of the plot's points.

    Parameters
    ----------
    frames, reference, weights
        As for `MRTM`.
    t_star_min : float
        As for `Logan`.
    k2_prime : float or None
        The reference region's efflux rate per minute. None leaves its term out.
    """

    name, outcome, axes = "LoganRef", "bp_nd", ("(I[R] + R / k2') / C (min)", "I[C] / C (min)")

    def __init__(
        self,
        frames: Frames,
        *,
        reference: ArrayLike,
        t_star_min: float,
        k2_prime: float | None,
        weights: Weights = "counts",
    ) -> None:
        super().__init__(frames, reference=reference, t_star_min=t_star_min, weights=weights)
        self.k2_prime = k2_prime
        if k2_prime is not None:
            self._area = self._area + self.reference / check_k2_prime(k2_prime)

    def methods(self) -> str:
        efflux = "without the k2' term" if self.k2_prime is None else f"with k2' fixed at {self.k2_prime:.4g}/min"
        return (
            f"Binding was estimated by the reference Logan plot (Logan et al. 1996) {self._from()}, {efflux}. "
            f"Frames were {self._weighting}."
        )


class MRTM0(_FromReference):
    """The original multilinear reference tissue model (Ichise et al. 1996): `LoganRef` with k2' fitted.

    The fit has ``bp_nd``, ``k2_prime``, ``intercept``, ``rss``, ``aicc`` and ``bic``. Its parameters are those
    of `LoganRef`, without `k2_prime`.
    """

    name, outcome, axes = "MRTM0", "bp_nd", LoganRef.axes
    fits_activity, _n_terms = False, 3

    def solve_curves(self, curves: Array) -> Solution:
        late = self._late
        scale = np.where(self.weights[late, None] > 0, 1 / curves[late], 0.0)
        own = np.array([self._area[late], self._input[late]])[:, :, None] * scale
        points = self._timeline.integral[late] @ curves * scale
        fit = least_squares(np.ones((1, len(scale))), own, points, self._root_weights[late])
        intercept, slope, lag = fit.coefficients
        values = {"bp_nd": slope, "k2_prime": slope / lag, "intercept": intercept, "_lag": lag}
        errors = {"bp_nd": self._spread(fit, fit.inverse[1, 1]), "intercept": self._spread(fit, fit.inverse[0, 0])}
        return self._solution(values, errors, fit.rss)

    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        driven = np.outer(self._area, values["bp_nd"] + 1) + np.outer(self._input, values["_lag"])
        return self._signal((self._timeline.integral @ curves - driven) / values["intercept"])

    def plot(self, curve: ArrayLike) -> tuple[Array, Array]:
        """The reference Logan plot of one curve, with the k2' that is fitted to it."""
        (x, y), tissue = super().plot(curve), np.asarray(curve, dtype=float)
        with np.errstate(all="ignore"):
            return x + self._input / (tissue * self.fit(tissue).k2_prime), y

    def methods(self) -> str:
        return (
            f"Binding was estimated with the original multilinear reference tissue model (MRTM0; Ichise et al. 1996) "
            f"{self._from()}. Frames were {self._weighting}."
        )


class PatlakRef(_PatlakPlot, _FromReference):
    """Reference Patlak plot (Patlak and Blasberg 1985): ``C = Ki I[R] + intercept R``, as for FDOPA.

    The fit has ``ki``, which is per minute, ``intercept``, ``rss``, ``aicc`` and ``bic``. Its parameters are
    those of `LoganRef`, without `k2_prime`.
    """

    name, axes = "PatlakRef", ("I[R] / R (min)", "C / R")

    def methods(self) -> str:
        return (
            f"Ki was estimated by the reference Patlak plot (Patlak and Blasberg 1985) {self._from()}. "
            f"Frames were {self._weighting}."
        )
