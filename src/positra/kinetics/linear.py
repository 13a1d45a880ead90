"""Weighted least squares for many curves at once, with voxels as vector lanes.

A design is `shared` columns (k, n_frames), the same for every curve, followed by `own` columns
(m, n_frames, n_curves). The number of curves is a multiple of `LANES`.
"""

from typing import NamedTuple

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, root, splat, store
from positra.core.typing import Array


class LinearFit(NamedTuple):
    """Coefficients (p, n), the inverse of X'WX (p, p, n) and the weighted residual sum of squares (n,).

    A column that adds nothing to those before it has a coefficient and a variance of zero.
    """

    coefficients: Array
    inverse: Array
    rss: Array


def least_squares(shared: Array, own: Array, curves: Array, root_weights: Array) -> LinearFit:
    """Fit `curves` (n_frames, n_curves) by Gram-Schmidt QR. All arrays are C-contiguous float64."""
    p, n = len(shared) + len(own), curves.shape[1]
    if n % LANES:
        raise ValueError(f"{n} curves do not fill vectors of {LANES}.")
    fit = LinearFit(np.empty((p, n)), np.empty((p, p, n)), np.empty(n))
    _least_squares(shared, own, curves, root_weights, *fit)
    return fit


@kernel
def _least_squares(
    shared: Array, own: Array, curves: Array, root_weights: Array, beta: Array, inverse: Array, rss: Array
) -> None:
    p = len(beta)
    basis, back = np.empty((p + 1, len(curves), LANES)), np.zeros((p + 1, p + 1, LANES))
    for v in range(0, curves.shape[1], LANES):
        factor(shared, own, curves, root_weights, v, basis, back)
        store(rss, (v,), load(back, (p, p, 0)))
        for i in range(p):
            store(beta, (i, v), load(back, (i, p, 0)))
            for j in range(i + 1):
                total = splat(0.0)
                for k in range(i, p):
                    total = total + load(back, (i, k, 0)) * load(back, (j, k, 0))
                store(inverse, (i, j, v), total)
                store(inverse, (j, i, v), total)


@kernel
def factor(shared: Array, own: Array, curves: Array, root_weights: Array, v: int, basis: Array, back: Array) -> None:
    """QR of the weighted design for curves v to v + LANES.

    ``basis[:p]`` receives Q and ``basis[p]`` the residual. ``back[:p, :p]`` receives the inverse of R,
    ``back[:p, p]`` the coefficients and ``back[p, p]`` the residual sum of squares.
    """
    p, n, zero = len(shared) + len(own), len(curves), splat(0.0)
    for j in range(p + 1):
        before = zero
        for f in range(n):
            if j < len(shared):
                value = splat(shared[j, f])
            else:
                value = load(own, (j - len(shared), f, v)) if j < p else load(curves, (f, v))
            value = value * splat(root_weights[f])
            before = before + value * value
            store(basis, (j, f, 0), value)
        after = before
        for i in range(j):
            overlap, after = zero, zero
            for f in range(n):
                overlap = overlap + load(basis, (i, f, 0)) * load(basis, (j, f, 0))
            for f in range(n):
                value = load(basis, (j, f, 0)) - overlap * load(basis, (i, f, 0))
                after = after + value * value
                store(basis, (j, f, 0), value)
            store(back, (i, j, 0), overlap * load(back, (i, i, 0)))
            for k in range(i):
                store(back, (k, j, 0), load(back, (k, j, 0)) + overlap * load(back, (k, i, 0)))
        if j == p:
            store(back, (p, p, 0), after)
            break
        # What is left of a column below float32 precision is rounding in the image, not signal.
        scale = if_greater(after, splat(1e-14) * before, splat(1.0) / root(after), zero)
        for f in range(n):
            store(basis, (j, f, 0), load(basis, (j, f, 0)) * scale)
        for i in range(j):
            store(back, (i, j, 0), zero - load(back, (i, j, 0)) * scale)
        store(back, (j, j, 0), scale)
