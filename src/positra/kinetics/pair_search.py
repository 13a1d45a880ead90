"""The global search that starts a plasma model's fit.

Given its two rates, a compartment model is linear in two non-negative weights and the blood volume. Every
pair of rates on a grid is solved exactly, sixteen curves at a time, from overlaps that are computed once.
"""

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, splat, store
from positra.core.typing import Array
from positra.kinetics.two_rates import TwoRates

_DELAYS_KEPT = 3


class PairSearch:
    """The pairs of rates that a model's bounds allow, at a choice of delays."""

    def __init__(self, tables: TwoRates) -> None:
        (low, high), self._tables = tables.bounds, tables
        rows = np.arange(1, len(tables.rates) - 1, 3 if high[3] else 1)
        self._rates = tables.rates[rows]
        slow, fast = np.triu_indices(len(rows))
        # A pair of equal rates stands for one exponential. Without k4 the slow rate is zero.
        keep = (slow == fast) | ((high[2] > 0) & (self._rates[slow] <= min(high[1], high[3])))
        self._pairs = np.ascontiguousarray(np.column_stack([slow, fast])[keep & (fast > 0)])
        chosen = np.arange(1, len(tables.delays) - 1, 3) if len(tables.delays) > 1 else np.zeros(1, int)
        self._delays = tables.delays[chosen]
        weighted = tables.table[chosen][:, [*rows, -1]] * tables.root_weights
        self._probes = weighted * tables.root_weights
        self._solvers = [self._solver(columns @ columns.T) for columns in weighted]
        self._volume = (low[4], high[4])

    def _solver(self, gram: Array) -> Array:
        """For each pair: the inverse of its Gram matrix, its overlaps with blood, and the weights of vB."""
        i, j = self._pairs.T
        with np.errstate(all="ignore"):
            scale = 1 / (gram[i, i] * gram[j, j] * (1 + 1e-12) - gram[i, j] ** 2)
            ii, ij = np.where(i == j, 0, scale * gram[j, j]), np.where(i == j, 0, -scale * gram[i, j])
            jj = np.where(i == j, 1 / gram[j, j], scale * gram[i, i])
            gi, gj = gram[i, -1], gram[j, -1]
            hi, hj = ii * gi + ij * gj, ij * gi + jj * gj
            own = 1 / np.maximum(gram[-1, -1] - hi * gi - hj * gj, 1e-12 * gram[-1, -1] + 1e-300)
        return np.column_stack([ii, ij, jj, gi, gj, own, own * hi, own * hj, np.full(len(i), gram[-1, -1])])

    def starts(self, curves: Array) -> tuple[Array, Array]:
        """Start values (n_starts, 6, n), and the least RSS on the grid, where the rates' bounds are not enforced."""
        found = np.empty((len(self._delays), 5, curves.shape[1]))
        for probes, solver, out in zip(self._probes, self._solvers, found, strict=True):
            _best_pair(probes @ curves, self._pairs, solver, *self._volume, out)
        order = np.argsort(found[:, 0], axis=0)[:_DELAYS_KEPT]
        cost, pair, a, b, vb = np.take_along_axis(found, order[:, None], axis=0).transpose(1, 0, 2)
        slow, fast = self._rates[self._pairs[pair.astype(np.intp)]].transpose(2, 0, 1)
        total = a + b
        share = np.where(total > 0, a / total, 0.0)
        k2 = share * slow + (1 - share) * fast
        k4 = slow * fast / k2
        starts = np.stack([total / (1 - vb), k2, slow + fast - k2 - k4, k4, vb, self._delays[order]], axis=1)
        return starts, cost[0] + self._tables.root_weights**2 @ (curves * curves)


@kernel
def _best_pair(overlaps: Array, pairs: Array, solver: Array, lowest: float, highest: float, out: Array) -> None:
    """Rows of `out`: the RSS less the curve's own square, the pair, its two weights and the blood volume."""
    zero, low, high = splat(0.0), splat(lowest), splat(highest)
    near, kept = np.empty((len(overlaps), LANES)), np.empty((3, len(pairs), LANES))
    for v in range(0, overlaps.shape[1], LANES):
        for k in range(len(overlaps)):
            store(near, (k, 0), load(overlaps, (k, v)))
        blood, least, best = load(near, (len(near) - 1, 0)), splat(np.inf), zero
        for k in range(len(pairs)):
            x, y = load(near, (pairs[k, 0], 0)), load(near, (pairs[k, 1], 0))
            vb = splat(solver[k, 5]) * blood - splat(solver[k, 6]) * x - splat(solver[k, 7]) * y
            vb = if_greater(vb, high, high, if_greater(vb, low, vb, low))
            x, y = x - vb * splat(solver[k, 3]), y - vb * splat(solver[k, 4])
            a = splat(solver[k, 0]) * x + splat(solver[k, 1]) * y
            b = splat(solver[k, 1]) * x + splat(solver[k, 2]) * y
            cost = vb * (vb * splat(solver[k, 8]) - blood - blood) - a * x - b * y
            cost = if_greater(zero, if_greater(a, b, b, a), splat(np.inf), cost)
            best = if_greater(least, cost, splat(float(k)), best)
            least = if_greater(least, cost, cost, least)
            store(kept, (0, k, 0), a)
            store(kept, (1, k, 0), b)
            store(kept, (2, k, 0), vb)
        store(out, (0, v), least)
        store(out, (1, v), best)
        for lane in range(LANES):
            for row in range(3):
                out[2 + row, v + lane] = kept[row, int(out[1, v + lane]), lane]
