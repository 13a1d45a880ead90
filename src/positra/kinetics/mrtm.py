"""The multilinear reference tissue models."""

from numpy.typing import ArrayLike

from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.fit import Flag, Solution
from positra.kinetics.operational import OperationalModel
from positra.kinetics.steady import judge, start_at
from positra.kinetics.weights import Weights


class MRTM(OperationalModel):
    """Multilinear reference tissue model (Ichise et al. 2003): ``C = R1 R + k2 I[R] - k2a I[C]``.

    Its fit has ``r1``, ``k2``, ``k2a``, ``bp_nd``, ``k2_prime``, ``rss``, ``aicc`` and ``bic``.

    Parameters
    ----------
    frames : Frames
    reference : array_like, shape (n_frames,)
        The reference region's curve.
    k2_prime : float, optional
        The reference region's efflux rate per minute, to hold it fixed.
    weights : "counts", "uniform" or array_like of shape (n_frames,)
        "counts" derives them from the reference curve. A frame of weight zero still enters the integrals.
    nonnegative : bool
        Solve by non-negative least squares.
    t_star_min : float, optional
        Fit only the frames whose middle is at or after this time, as a tracer with two tissue compartments needs.
    """

    name = "MRTM"

    def __init__(
        self,
        frames: Frames,
        *,
        reference: ArrayLike,
        k2_prime: float | None = None,
        weights: Weights = "counts",
        nonnegative: bool = False,
        t_star_min: float | None = None,
    ) -> None:
        super().__init__(frames, reference=reference, k2_prime=k2_prime, weights=weights, nonnegative=nonnegative)
        self.t_star_min = t_star_min
        if t_star_min is not None:
            start_at(self, t_star_min)

    def solve_curves(self, curves: Array) -> Solution:
        values, errors, flags = super().solve_curves(curves)
        doubt = judge(values["bp_nd"] + 1, errors["bp_nd"]) & int(Flag.POORLY_DETERMINED)
        return Solution(values, errors, flags | doubt)

    def methods(self) -> str:
        late = "" if self.t_star_min is None else f" from t* = {self.t_star_min:.4g} min"
        return (
            f"Binding was estimated with the multilinear reference tissue model ({self.name}; "
            f"Ichise et al. 2003){late}. {self._settings()}"
        )


class MRTM2(MRTM):
    """`MRTM` with k2' fixed, usually at its estimate in a high-binding region, which steadies noisy fits."""

    name = "MRTM2"

    def __init__(
        self,
        frames: Frames,
        *,
        reference: ArrayLike,
        k2_prime: float,
        weights: Weights = "counts",
        nonnegative: bool = False,
        t_star_min: float | None = None,
    ) -> None:
        super().__init__(
            frames,
            reference=reference,
            k2_prime=k2_prime,
            weights=weights,
            nonnegative=nonnegative,
            t_star_min=t_star_min,
        )
