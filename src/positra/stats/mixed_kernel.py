"""The profiled likelihood of a random-intercept model, maximized for 16 responses at a time.

With L the ratio of subject to residual variance and A = [X y], generalized least squares needs only
H = W + sum over g of B_g / (1 + n_g L). W holds the cross-products of A within subjects, and B_g those of the
means of all subjects who have n_g rows. Eliminating H leaves the residual sum of squares as its last pivot, so
a step of the search costs the same for any number of rows.
"""

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, lane_sum, load, root, splat, store
from positra.core.typing import Array

_LARGEST = 1e13
_TOLERANCE = 1e-9


@kernel
def maximize(x: Array, subject: Array, y: Array, widths: Array, reml: bool) -> tuple[Array, Array, float]:
    """Fit each column of `y` on an intercept and the first ``width - 1`` columns of `x`, for each width.

    Returns
    -------
    scalars : ndarray, shape (n_widths, 3, n_responses)
        L, the residual variance, and the deviance (for REML, without the log determinant of the information).
    coefficients : ndarray, shape (n_widths, 1 + n_columns, n_responses)
    independence : float
        The least share of a column of the design that the columns before it leave unexplained.
    """
    rows, p, responses = len(x), x.shape[1] + 1, y.shape[1]
    counts = np.bincount(subject)
    sizes, subjects, group = _groups(counts)
    means, within = np.zeros((len(counts), p)), np.zeros((rows, p))
    share = 1.0 / counts
    means[:, 0] = 1.0
    for a in range(1, p):
        for i in range(rows):
            within[i, a] = x[i, a - 1] - x[0, a - 1]  # centred on the first row, for precision
            means[subject[i], a] += within[i, a] * share[subject[i]]
        for i in range(rows):
            within[i, a] -= means[subject[i], a]
    xx = np.zeros((len(sizes), p, p))
    xx[0] = np.dot(within.T, within)
    for j in range(len(counts)):
        for a in range(p):
            for b in range(a + 1):
                xx[group[j], a, b] += counts[j] * means[j, a] * means[j, b]

    scalars, coefficients = np.empty((len(widths), 3, responses)), np.zeros((len(widths), p, responses))
    tile, sums = np.zeros((rows, LANES)), np.empty((len(counts), LANES))
    xy, h = np.empty((len(sizes), p + 1, LANES)), np.empty((2, p + 1, p + 1, LANES))
    weights, ratio, independence = np.empty((2, len(sizes), LANES)), np.empty(LANES), 1.0
    for first in range(0, responses, LANES):
        lanes = min(LANES, responses - first)
        for i in range(rows):
            if lanes == LANES:
                store(tile, (i, 0), load(y, (i, first)) - load(y, (0, first)))
            else:
                for lane in range(lanes):
                    tile[i, lane] = y[i, first + lane] - y[0, first + lane]
        _cross_products(tile, subject, counts, group, within, means, sums, xy)
        for model, q in enumerate(widths):
            _search(xx, xy, sizes, subjects, q, rows, reml, weights, h, ratio)
            for a in range(q):
                whole = 0.0
                for g in range(len(sizes)):
                    whole += weights[0, g, 0] * xx[g, a, a]
                left = h[0, a, a, 0] / whole
                independence = min(independence, left) if left > 0 else 0.0
            for a in range(q - 1, -1, -1):  # back-substitution leaves the coefficients in the row of y
                value = load(h, (0, q, a, 0))
                for b in range(a + 1, q):
                    value = value - load(h, (0, b, a, 0)) * load(h, (0, q, b, 0))
                store(h, (0, q, a, 0), value / load(h, (0, a, a, 0)))
            for lane in range(lanes):
                k, freedom = first + lane, rows - q * reml
                variance = max(h[0, q, q, lane], 0.0) / freedom
                deviance = freedom * (1 + np.log(2 * np.pi * variance)) if variance > 0 else np.nan
                for g in range(1, len(sizes)):
                    deviance -= subjects[g] * np.log(weights[0, g, lane])
                scalars[model, 0, k], scalars[model, 1, k], scalars[model, 2, k] = ratio[lane], variance, deviance
                intercept = h[0, q, 0, lane] + y[0, k]
                for a in range(1, q):
                    coefficients[model, a, k] = h[0, q, a, lane]
                    intercept -= h[0, q, a, lane] * x[0, a - 1]
                coefficients[model, 0, k] = intercept
    return scalars, coefficients, independence


@kernel
def _groups(counts: Array) -> tuple[Array, Array, Array]:
    """The distinct numbers of rows, how many subjects have each, and each subject's group. Group 0, of size 0, is W."""
    tally = np.bincount(counts)
    sizes, subjects, place, found = np.zeros(len(tally)), np.zeros(len(tally)), np.zeros(len(tally), np.int64), 1
    for size in range(1, len(tally)):
        if tally[size]:
            sizes[found], subjects[found], place[size] = size, tally[size], found
            found += 1
    group = np.empty(len(counts), np.int64)
    for j in range(len(counts)):
        group[j] = place[counts[j]]
    return sizes[:found], subjects[:found], group


@kernel
def _cross_products(
    y: Array, subject: Array, counts: Array, group: Array, within: Array, means: Array, sums: Array, xy: Array
) -> None:
    """Fill the last row of W and of each B_g."""
    p, zero = within.shape[1], splat(0.0)
    sums.fill(0.0)
    xy.fill(0.0)
    for i in range(len(y)):
        store(sums, (subject[i], 0), load(sums, (subject[i], 0)) + load(y, (i, 0)))
    for j in range(len(counts)):
        total = load(sums, (j, 0))
        mean = total * splat(1.0 / counts[j])
        store(sums, (j, 0), mean)
        for a in range(p):
            store(xy, (group[j], a, 0), load(xy, (group[j], a, 0)) + total * splat(means[j, a]))
        store(xy, (group[j], p, 0), load(xy, (group[j], p, 0)) + total * mean)
    squares = zero
    for i in range(len(y)):
        deviation = load(y, (i, 0)) - load(sums, (subject[i], 0))
        squares = squares + deviation * deviation
    store(xy, (0, p, 0), squares)
    for a in range(1, p):
        total = zero
        for i in range(len(y)):
            total = total + load(y, (i, 0)) * splat(within[i, a])
        store(xy, (0, a, 0), total)


@kernel
def _search(
    xx: Array, xy: Array, sizes: Array, subjects: Array, q: int, rows: int, reml: bool, w: Array, h: Array, out: Array
) -> None:
    """Find where the deviance is level in t = 1 + L * (mean rows per subject), and leave H eliminated there.

    The step is exact for balanced data; the secant method corrects it, within a bracket, for the rest.
    """
    zero, one, mean_size = splat(0.0), splat(1.0), splat(rows / subjects.sum())
    freedom = splat(float(rows - q if reml else rows))
    t, low, high, active = one + mean_size, splat(0.5), splat(_LARGEST), one
    last_t, last_step = t, zero
    for iteration in range(100):
        ratio, cost = (t - one) / mean_size, zero
        for g in range(len(sizes)):
            weight = one / (one + splat(sizes[g]) * ratio)
            store(w, (0, g, 0), weight)
            store(w, (1, g, 0), zero - splat(sizes[g]) * weight * weight)
            cost = cost + splat(subjects[g] * sizes[g]) * weight
        store(out, (0,), ratio)
        _eliminate(xx, xy, w, q, h)
        for a in range(q if reml else 0):
            cost = cost + load(h, (1, a, a, 0)) / load(h, (0, a, a, 0))
        cost = cost * t / mean_size
        gain = zero - freedom * load(h, (1, q, q, 0)) / load(h, (0, q, q, 0)) * t / mean_size
        low, high = if_greater(gain, cost, t, low), if_greater(gain, cost, high, t)
        step = t * (gain * (freedom - cost) / (cost * (freedom - gain)) - one)
        proposal = t + (step * (t - last_t) / (last_step - step) if iteration else step)
        middle = root(if_greater(low, one, low, one) * high)
        proposal = if_greater(one, proposal, one, proposal)
        slack = splat(_TOLERANCE) * t
        proposal = if_greater(proposal, low - slack, if_greater(high + slack, proposal, proposal, middle), middle)
        active = if_greater((proposal - t) * (proposal - t), slack * slack, active, zero)
        active = if_greater(load(h, (0, q, q, 0)), zero, active, zero)  # an exact fit has nothing to search for
        if lane_sum(active) == 0:
            break
        last_t, last_step, t = t, step, if_greater(active, zero, proposal, t)


@kernel
def _eliminate(xx: Array, xy: Array, w: Array, q: int, h: Array) -> None:
    """Build the lower triangles of H (``h[0]``) and of its derivative in L (``h[1]``), and eliminate both."""
    p = xx.shape[1]
    for a in range(q + 1):
        for b in range(a + 1):
            value = slope = splat(0.0)
            for g in range(len(xx)):
                term = splat(xx[g, a, b]) if a < q else load(xy, (g, b if b < q else p, 0))
                value, slope = value + term * load(w, (0, g, 0)), slope + term * load(w, (1, g, 0))
            store(h, (0, a, b, 0), value)
            store(h, (1, a, b, 0), slope)
    for c in range(q):
        inverse = splat(1.0) / load(h, (0, c, c, 0))
        for a in range(c + 1, q + 1):
            factor = load(h, (0, a, c, 0)) * inverse
            change = (load(h, (1, a, c, 0)) - factor * load(h, (1, c, c, 0))) * inverse
            for b in range(c + 1, a + 1):
                above = load(h, (0, b, c, 0))
                store(h, (0, a, b, 0), load(h, (0, a, b, 0)) - factor * above)
                store(h, (1, a, b, 0), load(h, (1, a, b, 0)) - change * above - factor * load(h, (1, b, c, 0)))
