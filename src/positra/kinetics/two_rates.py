"""Bounded least squares for models whose curve is a direct term and two convolved exponentials.

Every compartment model here has the parameters `NAMES`, some of them fixed. The convolutions are tabulated
once over rate and delay. A damped Gauss-Newton descent then runs on each curve, with frames as vector lanes.
"""

import math
from collections.abc import Callable

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, lane_sum, load, splat, store
from positra.core.typing import Array
from positra.kinetics.interpolation import Four, cubic

NAMES = ("k1", "k2", "k3", "k4", "vb", "delay_min")
Terms = tuple[float, float, float, float, float, float]

# Rates are tabulated evenly in the eighth root of rate + _OFFSET: nearly a logarithm, but cheap and finite at zero.
_OFFSET, _RATES = 0.003, 127
_DELAY_STEP_MIN = 1.5 / 60
_MAX_STEPS, _TOLERANCE = 300, 1e-8


class TwoRates:
    """The tables of one input.

    Parameters
    ----------
    curves_at : callable
        From rates and a delay to the input's convolutions (n_rates, n_frames) and the direct term (n_frames,).
    bounds : ndarray, shape (2, 6)
        The lowest and highest value of each parameter; equal for one that is fixed.
    root_weights : ndarray, shape (n_frames,)
    reference : bool
        Whether the input is a reference region, so that the first parameter is R1.
    """

    def __init__(
        self,
        curves_at: Callable[[Array, float], tuple[Array, Array]],
        bounds: Array,
        root_weights: Array,
        *,
        reference: bool,
    ) -> None:
        self.bounds, self.root_weights, self._reference = np.ascontiguousarray(bounds), root_weights, reference
        self.free = np.flatnonzero(bounds[0] < bounds[1])
        low, high = (np.array([0, bounds[1, 1:4].sum()]) + _OFFSET) ** 0.125
        step = (high - low) / (_RATES - 1)
        self.rates = (low + step * np.arange(-1, _RATES + 1)) ** 8 - _OFFSET
        self.rates[1] = 0.0
        first, last = bounds[:, 5]
        count = math.ceil((last - first) / _DELAY_STEP_MIN)
        pace = (last - first) / count if count else 1.0
        self.delays = first + pace * (np.arange(-1, count + 2) if count else np.zeros(1))
        self._axes = (low - step, 1 / step, self.delays[0], 1 / pace)
        self.table = np.array([np.vstack(curves_at(self.rates, delay)) for delay in self.delays])
        self._weighted = np.pad(self.table * root_weights, [(0, 0), (0, 0), (0, -len(root_weights) % LANES)])

    def descend(self, curves: Array, starts: Array) -> tuple[Array, Array]:
        """The best parameters (6, n) and their RSS, from starts (n_starts, 6, n). A start of NaN is skipped."""
        starts = np.ascontiguousarray(np.clip(starts, *self.bounds[:, :, None]))
        best, rss = np.full(starts.shape[1:], np.nan), np.full(curves.shape[1], np.inf)
        _descend(*self._problem(curves), self.bounds, starts, best, rss)
        return best, rss

    def inverse(self, curves: Array, parameters: Array) -> Array:
        """The inverse of J'WJ over the free parameters, shape (n_free, n_free, n)."""
        out = np.empty((len(self.free), len(self.free), curves.shape[1]))
        _inverse(*self._problem(curves), parameters, out)
        return out

    def predict(self, parameters: Array) -> Array:
        plain = np.pad(self.table, [(0, 0), (0, 0), (0, -len(self.root_weights) % LANES)])
        return _predict(plain, self._axes, self._reference, parameters)[: len(self.root_weights)]

    def _problem(self, curves: Array) -> tuple[Array, Four, bool, Array, Array]:
        rows = np.zeros((curves.shape[1], self._weighted.shape[2]))
        np.multiply(curves.T, self.root_weights, out=rows[:, : len(curves)])
        return self._weighted, self._axes, self._reference, self.free, rows


@kernel
def _terms(p: Array, reference: bool) -> Terms:
    """The direct term's weight, the weights of the slow and fast convolution, their rates, and the delay."""
    k1, k2, k3, k4 = p[0], p[1], p[2], p[3]
    gap = math.sqrt((k2 - k4) ** 2 + k3 * (k3 + 2 * (k2 + k4)) + 1e-14)
    fast = (k2 + k3 + k4 + gap) / 2
    slow = k2 * k4 / fast
    share = (k3 + k4 - slow) / gap
    if reference:
        return k1, share * (k2 - k1 * slow), (1 - share) * (k2 - k1 * fast), slow, fast, p[5]
    return p[4], (1 - p[4]) * k1 * share, (1 - p[4]) * k1 * (1 - share), slow, fast, p[5]


@kernel
def _place(rate: float, axes: Four, n_rows: int) -> tuple[int, Four, Four, float]:
    """A rate's rows and weights in the table, and the rows per unit of rate there."""
    eighth = math.sqrt(math.sqrt(math.sqrt(rate + _OFFSET)))
    row, value, slope = cubic((eighth - axes[0]) * axes[1], n_rows)
    return row, value, slope, axes[1] * eighth / (8 * (rate + _OFFSET))


@kernel
def _evaluate(table: Array, axes: Four, terms: Terms, columns: Array) -> None:
    """Rows 0 to 5 of `columns` receive the curve's derivative by each term, and row 6 the curve."""
    last = table.shape[1] - 1
    i, wi, si, per_slow = _place(terms[3], axes, last)
    j, wj, sj, per_fast = _place(terms[4], axes, last)
    first, wd, sd = 0, (1.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0)
    if len(table) > 1:
        first, wd, sd = cubic((terms[5] - axes[2]) * axes[3], len(table))
    zero = splat(0.0)
    for f in range(0, table.shape[2], LANES):
        for n in range(min(len(table), 4)):
            d, w = first + n, splat(wd[n])
            slow = fast = slow_slope = fast_slope = zero
            for k in range(4):
                row = load(table, (d, i + k, f))
                slow, slow_slope = slow + splat(wi[k]) * row, slow_slope + splat(si[k]) * row
            for k in range(4):
                row = load(table, (d, j + k, f))
                fast, fast_slope = fast + splat(wj[k]) * row, fast_slope + splat(sj[k]) * row
            direct = load(table, (d, last, f))
            curve = splat(terms[0]) * direct + splat(terms[1]) * slow + splat(terms[2]) * fast
            parts = (
                w * direct,
                w * slow,
                w * fast,
                splat(wd[n] * terms[1] * per_slow) * slow_slope,
                splat(wd[n] * terms[2] * per_fast) * fast_slope,
                splat(sd[n] * axes[3]) * curve,
                w * curve,
            )
            for k in range(7):
                store(columns, (k, f), parts[k] + load(columns, (k, f)) if n else parts[k])


@kernel
def _misfit(rows: Array, v: int, columns: Array) -> float:
    """The RSS of curve v. Row 6 of `columns` turns from the fitted curve into the residual."""
    total = splat(0.0)
    for f in range(0, rows.shape[1], LANES):
        rest = load(rows, (v, f)) - load(columns, (6, f))
        store(columns, (6, f), rest)
        total = total + rest * rest
    return lane_sum(total)


@kernel
def _normal(p: Array, reference: bool, free: Array, columns: Array, jacobian: Array, normal: Array) -> None:
    """J'J, with J'r in the column after it."""
    here, m = _terms(p, reference), len(free)
    for i in range(m):
        value = p[free[i]]
        step = 1e-7 * (abs(value) + 0.01)
        p[free[i]] = value + step
        there, scale = _terms(p, reference), 1 / step
        p[free[i]] = value
        for f in range(0, columns.shape[1], LANES):
            total = splat(0.0)
            for k in range(6):
                total = total + splat((there[k] - here[k]) * scale) * load(columns, (k, f))
            store(jacobian, (i, f), total)
        for j in range(i + 1):
            total = splat(0.0)
            for f in range(0, columns.shape[1], LANES):
                total = total + load(jacobian, (i, f)) * load(jacobian, (j, f))
            normal[i, j] = normal[j, i] = lane_sum(total)
        total = splat(0.0)
        for f in range(0, columns.shape[1], LANES):
            total = total + load(jacobian, (i, f)) * load(columns, (6, f))
        normal[i, m] = lane_sum(total)


@kernel
def solve_small(system: Array, m: int) -> None:
    """Solve a positive-definite system in place. Column m holds its right side, and then the solution."""
    for i in range(m):
        system[i, i] = pivot = 1 / system[i, i]
        for j in range(i + 1, m):
            factor = system[i, j] * pivot
            for k in range(j, m + 1):
                system[j, k] -= factor * system[i, k]
    for i in range(m - 1, -1, -1):
        total = system[i, m]
        for k in range(i + 1, m):
            total -= system[i, k] * system[k, m]
        system[i, m] = total * system[i, i]


@kernel
def _step(
    p: Array, free: Array, bounds: Array, normal: Array, damping: float, floor: float, system: Array, trial: Array
) -> float:
    """Put a damped step within the bounds into `trial`, and return the fall in RSS that it promises."""
    m, pinned = len(free), 0
    for i in range(6):
        trial[i] = p[i]
    for i in range(m):
        if p[free[i]] == bounds[1 if normal[i, m] > 0 else 0, free[i]]:
            pinned |= 1 << i
    while True:
        for i in range(m):
            for j in range(i, m + 1):
                system[i, j] = 0.0 if pinned & (1 << i | 1 << j) else normal[i, j]
            system[i, i] = normal[i, i] * (1 + damping) + floor
            if pinned and not pinned >> i & 1:
                for j in range(m):
                    system[i, m] -= normal[i, j] * (trial[free[j]] - p[free[j]])
        solve_small(system, m)
        # The parameter that meets its bound first stays there, and the others are solved for again.
        soonest, first, edge = 1.0, -1, 0.0
        for i in range(m):
            bound = bounds[1 if system[i, m] > 0 else 0, free[i]]
            if abs(bound - p[free[i]]) < soonest * abs(system[i, m]):
                soonest, first, edge = abs((bound - p[free[i]]) / system[i, m]), i, bound
        if first < 0:
            break
        pinned |= 1 << first
        trial[free[first]] = edge
    for i in range(m):
        trial[free[i]] += system[i, m]
    promise = 0.0
    for i in range(m):
        pull = 2 * normal[i, m]
        for j in range(m):
            pull -= normal[i, j] * (trial[free[j]] - p[free[j]])
        promise += pull * (trial[free[i]] - p[free[i]])
    return promise


@kernel
def _floor(rows: Array, v: int) -> float:
    """Added to the diagonal of J'J, so that a parameter with no effect has a huge variance, not an infinite one."""
    total = splat(0.0)
    for f in range(0, rows.shape[1], LANES):
        total = total + load(rows, (v, f)) * load(rows, (v, f))
    return 1e-13 * lane_sum(total)


@kernel
def _descend(
    table: Array,
    axes: Four,
    reference: bool,
    free: Array,
    rows: Array,
    bounds: Array,
    starts: Array,
    best: Array,
    least: Array,
) -> None:
    columns, jacobian = np.empty((7, rows.shape[1])), np.empty((6, rows.shape[1]))
    p, trial, normal, system = np.empty(6), np.empty(6), np.empty((6, 7)), np.empty((6, 7))
    for v in range(len(rows)):
        floor = _floor(rows, v)
        for s in range(len(starts) if 0 < floor < np.inf else 0):
            for i in range(6):
                trial[i] = starts[s, i, v]
            if not math.isfinite(trial.sum()):
                continue
            rss, damping, promise = np.inf, 3e-4, np.inf
            for _ in range(_MAX_STEPS):
                _evaluate(table, axes, _terms(trial, reference), columns)
                found = _misfit(rows, v, columns)
                if found < rss:
                    kept = 1.0 if rss == np.inf else (rss - found) / promise
                    damping *= max(0.2, 1 - (2 * min(kept, 1.0) - 1) ** 3)
                    rss = found
                    for i in range(6):
                        p[i] = trial[i]
                    _normal(p, reference, free, columns, jacobian, normal)
                elif rss == np.inf:
                    break
                else:
                    damping = max(5 * damping, 1e-9)
                promise = _step(p, free, bounds, normal, damping, floor, system, trial)
                while promise < 0 and damping < 1e6:  # pinning to the bounds has turned the step uphill
                    damping = max(10 * damping, 1e-6)
                    promise = _step(p, free, bounds, normal, damping, floor, system, trial)
                if not promise > _TOLERANCE * rss + 1e-9 * floor:
                    break
            if rss < least[v]:
                least[v] = rss
                for i in range(6):
                    best[i, v] = p[i]


@kernel
def _inverse(table: Array, axes: Four, reference: bool, free: Array, rows: Array, found: Array, out: Array) -> None:
    columns, jacobian = np.empty((7, rows.shape[1])), np.empty((6, rows.shape[1]))
    p, normal, system, m = np.empty(6), np.empty((6, 7)), np.empty((6, 7)), len(free)
    for v in range(len(rows)):
        for i in range(6):
            p[i] = found[i, v]
        _evaluate(table, axes, _terms(p, reference), columns)
        _normal(p, reference, free, columns, jacobian, normal)
        floor = _floor(rows, v)
        for k in range(m):
            for i in range(m):
                for j in range(i, m):
                    system[i, j] = normal[i, j]
                system[i, i] += 1e-13 * normal[i, i] + floor
                system[i, m] = 1.0 if i == k else 0.0
            solve_small(system, m)
            for i in range(m):
                out[i, k, v] = system[i, m]


@kernel
def _predict(table: Array, axes: Four, reference: bool, found: Array) -> Array:
    out, columns, p = np.empty((table.shape[2], found.shape[1])), np.empty((7, table.shape[2])), np.empty(6)
    for v in range(found.shape[1]):
        for i in range(6):
            p[i] = found[i, v]
        _evaluate(table, axes, _terms(p, reference), columns)
        for f in range(len(out)):
            out[f, v] = columns[6, f]
    return out
