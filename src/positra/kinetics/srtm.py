"""The simplified reference tissue model."""

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import InputError
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.fit import Flag, Solution
from positra.kinetics.linear import least_squares
from positra.kinetics.model import ReferenceModel
from positra.kinetics.weights import Weights

_GRID = 96


class SRTM(ReferenceModel):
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
        k2a_range: tuple[float, float] = (0.003, 1.0),
    ) -> None:
        if not 0 < k2a_range[0] < k2a_range[1] < np.inf:
            raise InputError(f"the range of k2a is {k2a_range}. Give two increasing rates above zero.")
        super().__init__(frames, reference, weights, 3)
        self.k2a_range = k2a_range
        self._lowest, self._step = np.log(k2a_range[0]), np.log(k2a_range[1] / k2a_range[0]) / (_GRID - 1)
        # One extra rate at each end lets the convolution be interpolated anywhere in the range.
        table = self._timeline.convolve(self.reference, self._rate(np.arange(-1, _GRID + 1)))
        self._taylor = np.array([table[1:-1].T, (table[2:] - table[:-2]).T / 2, np.diff(table, 2, axis=0).T / 2])
        direct, tails = self.reference * self._root_weights, table * self._root_weights
        tails -= np.outer(tails @ direct, direct / (direct @ direct))
        self._probes = (tails / np.linalg.norm(tails, axis=1, keepdims=True) * self._root_weights).T.copy()

    def solve_curves(self, curves: Array) -> Solution:
        score = np.abs(curves.T @ self._probes)
        peak = score[:, 1:-1].argmax(axis=1)
        left, top, right = np.take_along_axis(score, peak[:, None] + np.arange(3), axis=1).T
        bend = 2 * top - left - right
        offset = np.where(bend > 0, (right - left) / (2 * bend), np.sign(right - left))
        position = np.clip(peak + np.nan_to_num(offset), 0, _GRID - 1)

        columns, shared = self._tail(position), self.reference[None]
        (r1, gain), _, rss = least_squares(shared, columns[:1], curves, self._root_weights)
        k2a = self._rate(position)
        columns[1] *= gain / (k2a * self._step)  # now the derivative of the curve with respect to k2a
        covariance = least_squares(shared, columns, curves, self._root_weights).inverse * (rss / (self.n_frames - 3))

        k2, zero, one = gain + r1 * k2a, np.zeros_like(r1), np.ones_like(r1)
        values = {"r1": r1, "k2": k2, "k2a": k2a, "bp_nd": k2 / k2a - 1, "k2_prime": k2 / r1, "rss": rss}
        values["aicc"], values["bic"] = self._criteria(rss, 3)
        values["_position"] = position
        gradients = {
            "r1": [one, zero, zero],
            "k2": [k2a, one, r1],
            "k2a": [zero, zero, one],
            "bp_nd": [one, 1 / k2a, -gain / k2a**2],
        }
        errors = {k: np.sqrt(np.einsum("iv,ijv,jv->v", g, covariance, g)) for k, g in gradients.items()}
        flags = np.where((position == 0) | (position == _GRID - 1), Flag.AT_BOUND, 0)
        return Solution(values, errors, flags | np.where((r1 < 0) | (k2 < 0), Flag.NEGATIVE_RATE, 0))

    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        tail = self._tail(np.nan_to_num(values["_position"]))[0]
        return np.outer(self.reference, values["r1"]) + tail * (values["k2"] - values["r1"] * values["k2a"])

    def methods(self) -> str:
        low, high = self.k2a_range
        return (
            "Binding was estimated with the simplified reference tissue model (SRTM; Lammertsma and Hume 1996), "
            f"with k2a searched from {low:g} to {high:g}/min. Frames were {self._weighting}."
        )

    def _rate(self, position: Array) -> Array:
        return np.exp(self._lowest + self._step * position)

    def _tail(self, position: Array) -> Array:
        """The convolved reference between grid points, and its derivative along the grid."""
        nearest = np.rint(position).astype(np.intp)
        (value, slope, bend), offset = self._taylor.take(nearest, axis=2), position - nearest
        return np.array([value + offset * (slope + offset * bend), slope + 2 * offset * bend])
