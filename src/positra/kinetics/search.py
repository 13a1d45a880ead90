"""The search of a response library: the hot loop of lp-ntPET.

With Q an orthonormal basis of the weighted baseline design, r its residual and b = -I[h C], adding a
response lowers the residual sum of squares by (b'r)^2 / (b'b - |Q'b|^2). The search ranks responses by
that gain in float32, sixteen voxels at a time, and skips the frames before each onset.
"""

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, root, single, splat, store
from positra.core.typing import Array
from positra.kinetics.linear import factor
from positra.kinetics.responses import FrameTables

# What a response must satisfy: nothing; gamma > 0; or that and no negative baseline coefficient.
EITHER_SIGN, POSITIVE_GAMMA, ALL_POSITIVE = 0, 1, 2


class ResponseSearch:
    """A library's tables, laid out for the kernels. Index -1 stands for no response."""

    def __init__(self, tables: FrameTables, root_weights: Array) -> None:
        self._root_weights = root_weights
        self._exact = np.stack([tables.whole, tables.part], axis=-1)
        self._exact = np.concatenate([self._exact, np.zeros_like(self._exact[:1])])
        self._first = (tables.whole > 0).argmax(axis=1)
        # Tails this small change nothing, and their products would be slow denormal numbers.
        weighted = np.stack([tables.whole, tables.part * root_weights], axis=-1)
        self._rounded = np.where(weighted > 1e-9, weighted, 0).astype(np.float32)

    def best(self, shared: Array, own: Array, curves: Array, constraint: int) -> Array:
        """For each curve, the index of the response that adds most to the design (see `linear`)."""
        index = np.empty(curves.shape[1], np.float32)
        _best(shared, own, curves, self._root_weights, self._rounded, self._first, constraint, index)
        return index.astype(np.intp)

    def column(self, curves: Array, index: Array, out: Array) -> None:
        """Write -I[h C] for each curve's response into `out`."""
        _column(curves, index, self._exact, out)


@kernel
def _best(
    shared: Array,
    own: Array,
    curves: Array,
    root_weights: Array,
    tables: Array,
    first: Array,
    constraint: int,
    index: Array,
) -> None:
    p, n = len(shared) + len(own), len(curves)
    basis, back = np.empty((p + 1, n, LANES)), np.zeros((p + 1, p + 1, LANES))
    # Per frame: the curve, the residual, then Q padded with zeros to whole groups of three columns.
    width = 3 * max(1, (p + 2) // 3)
    rows, overlap = np.zeros((n, 2 + width, LANES), np.float32), np.empty((width, LANES), np.float32)
    solve, weights = np.zeros((p + 1, p + 1, LANES), np.float32), root_weights.astype(np.float32)
    zero = splat(np.float32(0))
    for v in range(0, curves.shape[1], LANES):
        factor(shared, own, curves, root_weights, v, basis, back)
        energy = splat(0.0)
        for f in range(n):
            energy = energy + load(curves, (f, v)) * load(curves, (f, v))
        size = root(energy)
        scale = splat(1.0) / size  # keeps squares within the range of float32 in any unit
        for f in range(n):
            store(rows, (f, 0, 0), single(load(curves, (f, v)) * scale))
            store(rows, (f, 1, 0), single(load(basis, (p, f, 0)) * scale))
            for j in range(p):
                store(rows, (f, 2 + j, 0), single(load(basis, (j, f, 0))))
        for i in range(p):
            for j in range(i, p + 1):
                store(solve, (i, j, 0), single(load(back, (i, j, 0)) * (size if j < p else splat(1.0))))

        most, winner = zero, splat(np.float32(-1))
        for k in range(len(tables)):
            inside, square, product = zero, zero, zero
            for j in range(0, width, 3):
                total = square = product = q0 = q1 = q2 = zero
                for f in range(np.uint64(first[k]), np.uint64(n)):
                    value = load(rows, (f, 0, 0))
                    b = splat(weights[f]) * total + splat(tables[k, f, 1]) * value
                    total = total + splat(tables[k, f, 0]) * value
                    square = square + b * b
                    product = product + b * load(rows, (f, 1, 0))
                    q0 = q0 + b * load(rows, (f, j + 2, 0))
                    q1 = q1 + b * load(rows, (f, j + 3, 0))
                    q2 = q2 + b * load(rows, (f, j + 4, 0))
                inside = inside + q0 * q0 + q1 * q1 + q2 * q2
                store(overlap, (j, 0), q0)
                store(overlap, (j + 1, 0), q1)
                store(overlap, (j + 2, 0), q2)
            slope = product / (square - inside)  # minus gamma, as b lacks its minus sign here
            gain = if_greater(splat(np.float32(0.99999)) * square, inside, slope * product, zero)
            if constraint != EITHER_SIGN:
                gain = if_greater(zero, slope, gain, zero)
            if constraint == ALL_POSITIVE:
                for i in range(p):
                    shift = zero
                    for j in range(i, p):
                        shift = shift + load(solve, (i, j, 0)) * load(overlap, (j, 0))
                    gain = if_greater(slope * shift, load(solve, (i, p, 0)), zero, gain)
            winner = if_greater(gain, most, splat(np.float32(k)), winner)
            most = if_greater(gain, most, gain, most)
        store(index, (v,), winner)


@kernel
def _column(curves: Array, index: Array, tables: Array, out: Array) -> None:
    total = np.zeros(len(index))
    for f in range(len(curves)):
        for v in range(len(index)):
            out[f, v] = -total[v] - tables[index[v], f, 1] * curves[f, v]
            total[v] += tables[index[v], f, 0] * curves[f, v]
