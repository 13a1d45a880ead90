"""Least squares with one nonlinear rate: ``curve = c direct + g tail(rate)``.

With the tail made orthogonal to the direct term and of unit length, the best rate is the one whose tail has
the largest overlap with the curve. That is found on a grid, sixteen curves at a time, and refined by a
quartic through the five nearest overlaps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, splat, store
from positra.core.typing import Array
from positra.kinetics.interpolation import cubic

_LOG_STEP = 0.125


class RateFit(NamedTuple):
    """The best fit of each curve, and the pieces of its covariance for unit noise.

    The coordinates are the weighted curve's component along the direct term, which is independent of the
    others, the gain g, and z = g log(rate). `lean` is the direct term's share of the tail, and `lean_slope`
    its derivative with respect to log(rate).
    """

    position: Array
    rate: Array
    along: Array
    gain: Array
    lean: Array
    lean_slope: Array
    rss: Array
    gain_gain: Array
    gain_z: Array
    z_z: Array

    def variance(self, by_gain: Array | float, by_z: Array | float) -> Array:
        """The variance that g and z give a function with these derivatives."""
        return by_gain * (by_gain * self.gain_gain + 2 * by_z * self.gain_z) + by_z * by_z * self.z_z


class RateSearch:
    """Tables for one direct term, which may be zero, and the tails (n_rates, n_frames) that `tails` makes."""

    def __init__(
        self, direct: Array, tails: Callable[[Array], Array], root_weights: Array, bounds: tuple[float, float]
    ) -> None:
        span = np.log(bounds[1] / bounds[0])
        steps = 3 * int(np.ceil(span / _LOG_STEP / 3)) + 1  # with two more rates at each end: whole groups of three
        self._step, self._last = span / steps, steps + 2
        rates = bounds[0] * np.exp(self._step * np.arange(-2, steps + 3))
        self._tails, self._root_weights = tails(rates), root_weights
        length = np.linalg.norm(direct * root_weights)
        self.per_length = 1 / length if length else 0.0
        self._unit = direct * root_weights * self.per_length
        lean = (self._tails * root_weights) @ self._unit
        upright = self._tails * root_weights - np.outer(lean, self._unit)
        self._probes = np.ascontiguousarray(upright / np.linalg.norm(upright, axis=1, keepdims=True) * root_weights)
        self._table = np.ascontiguousarray(np.column_stack([upright, lean, rates]))

    def fit(self, curves: Array) -> RateFit:
        out = np.empty((len(RateFit._fields), curves.shape[1]))
        _peak(curves, self._probes, out[0])
        _project(curves, self._root_weights, self._unit, self._table, 1 / self._step, out)
        return RateFit(*out)

    def at_bound(self, position: Array) -> Array:
        return (position == 2) | (position == self._last)

    def tail(self, position: Array) -> Array:
        """The tail at each position on the grid, frames by curves."""
        return _tails_at(np.ascontiguousarray(self._tails), np.nan_to_num(position.astype(float), nan=2.0))


@kernel
def _peak(curves: Array, probes: Array, position: Array) -> None:
    scores, near = np.empty((len(probes), LANES)), np.empty((5, LANES))
    zero, one = splat(0.0), splat(1.0)
    for v in range(0, curves.shape[1], LANES):
        for k in range(0, len(probes), 3):
            a = b = c = zero
            for f in range(len(curves)):
                value = load(curves, (f, v))
                a = a + value * splat(probes[k, f])
                b = b + value * splat(probes[k + 1, f])
                c = c + value * splat(probes[k + 2, f])
            store(scores, (k, 0), a)
            store(scores, (k + 1, 0), b)
            store(scores, (k + 2, 0), c)
        most, best = zero, splat(2.0)
        for k in range(2, len(probes) - 2):
            square = load(scores, (k, 0)) * load(scores, (k, 0))
            best = if_greater(square, most, splat(float(k)), best)
            most = if_greater(square, most, square, most)
        store(position, (v,), best)
        for lane in range(LANES):
            k = int(position[v + lane])
            for j in range(5):
                near[j, lane] = scores[k + j - 2, lane]
        sign = if_greater(load(near, (2, 0)), zero, one, splat(-1.0))
        middle = load(near, (2, 0)) + load(near, (2, 0))
        odd1, even1 = load(near, (3, 0)) - load(near, (1, 0)), load(near, (3, 0)) + load(near, (1, 0)) - middle
        odd2, even2 = load(near, (4, 0)) - load(near, (0, 0)), load(near, (4, 0)) + load(near, (0, 0)) - middle
        # The quartic's derivative, times 12, is d0 + d1 x + d2 x^2 + d3 x^3.
        d0, d1 = sign * (splat(8.0) * odd1 - odd2), sign * (splat(16.0) * even1 - even2)
        d2, d3 = sign * (splat(3.0) * odd2 - splat(6.0) * odd1), sign * (splat(2.0) * even2 - splat(8.0) * even1)
        x = zero
        for _ in range(3):
            slope, bend = d0 + x * (d1 + x * (d2 + x * d3)), d1 + x * (d2 + d2 + splat(3.0) * x * d3)
            x = if_greater(zero, bend, x - slope / bend, if_greater(slope, zero, one, splat(-1.0)))
            x = if_greater(x, one, one, if_greater(x, splat(-1.0), x, splat(-1.0)))
        best, top = best + x, splat(len(probes) - 3.0)
        store(position, (v,), if_greater(best, top, top, if_greater(best, splat(2.0), best, splat(2.0))))


@kernel
def _project(curves: Array, root_weights: Array, unit: Array, table: Array, per_step: float, out: Array) -> None:
    n, zero = len(curves), splat(0.0)
    tail, slope = np.empty((n + 2, LANES)), np.empty((n + 2, LANES))
    for v in range(0, curves.shape[1], LANES):
        for lane in range(LANES):
            first, w, s = cubic(out[0, v + lane], len(table))
            row = np.uint64(first)
            for f in range(n + 2):
                a, b = table[row, f], table[row + np.uint64(1), f]
                c, d = table[row + np.uint64(2), f], table[row + np.uint64(3), f]
                tail[f, lane] = w[0] * a + w[1] * b + w[2] * c + w[3] * d
                slope[f, lane] = s[0] * a + s[1] * b + s[2] * c + s[3] * d
        along = overlap = square = zero
        for f in range(n):
            value, t = load(curves, (f, v)) * splat(root_weights[f]), load(tail, (f, 0))
            along, overlap, square = along + value * splat(unit[f]), overlap + value * t, square + t * t
        gain = overlap / square
        rss = cross = steep = zero
        for f in range(n):
            t, dt = load(tail, (f, 0)), load(slope, (f, 0)) * splat(per_step)
            rest = load(curves, (f, v)) * splat(root_weights[f]) - along * splat(unit[f]) - gain * t
            rss, cross, steep = rss + rest * rest, cross + t * dt, steep + dt * dt
        scale = splat(1.0) / (square * steep - cross * cross)
        store(out, (1, v), load(tail, (n + 1, 0)))
        store(out, (2, v), along)
        store(out, (3, v), gain)
        store(out, (4, v), load(tail, (n, 0)))
        store(out, (5, v), load(slope, (n, 0)) * splat(per_step))
        store(out, (6, v), rss)
        store(out, (7, v), steep * scale)
        store(out, (8, v), zero - cross * scale)
        store(out, (9, v), square * scale)


@kernel
def _tails_at(tails: Array, position: Array) -> Array:
    out = np.zeros((tails.shape[1], len(position)))
    for v in range(len(position)):
        row, w, _ = cubic(position[v], len(tails))
        for j in range(4):
            for f in range(tails.shape[1]):
                out[f, v] += w[j] * tails[row + j, f]
    return out
