"""The covariance of a multilinear fit, whose measured curve stands on both sides of the equation.

Noise e in the curve makes the equation's error e + k2a I[e], which is correlated between frames. The usual
least-squares covariance ignores that, and understates the error of BPND by a quarter or more.
"""

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, load, splat, store
from positra.core.typing import Array
from positra.kinetics.linear import LinearFit


def equation_covariance(
    shared: Array, own: Array, fit: LinearFit, weights: Array, duration_min: Array, hidden: int
) -> Array:
    """The sandwich covariance (p, p, n_curves) of a fit whose first `own` column is -I[C].

    `hidden` is the number of parameters that were fitted by search, and so are not among the columns.
    """
    spread = np.divide(1, np.sqrt(weights), out=np.zeros(len(weights)), where=weights > 0)
    later = np.cumsum(weights[::-1])[::-1] - 0.75 * weights
    # The expected residual sum per unit of variance, before fitting, as a polynomial in k2a.
    terms = [np.count_nonzero(weights) - hidden, duration_min @ (weights > 0), (duration_min * spread) ** 2 @ later]
    covariance = np.empty_like(fit.inverse)
    _sandwich(shared, own, *fit, weights, spread, duration_min / 2, np.array(terms), covariance)
    return covariance


@kernel
def _sandwich(
    shared: Array,
    own: Array,
    beta: Array,
    inverse: Array,
    rss: Array,
    weights: Array,
    spread: Array,
    half: Array,
    terms: Array,
    covariance: Array,
) -> None:
    p, n, zero = len(beta), len(weights), splat(0.0)
    effect, meat, mixed = np.empty((p, n, LANES)), np.empty((p, p, LANES)), np.empty((p, p, LANES))
    for v in range(0, len(rss), LANES):
        k2a = load(beta, (len(shared), v))
        for j in range(p):
            later = zero
            for f in range(n - 1, -1, -1):
                x = splat(shared[j, f]) if j < len(shared) else load(own, (j - len(shared), f, v))
                x = x * splat(weights[f])
                store(effect, (j, f, 0), (x + k2a * splat(half[f]) * (later + later + x)) * splat(spread[f]))
                later = later + x
            for i in range(j + 1):
                total = zero
                for f in range(n):
                    total = total + load(effect, (i, f, 0)) * load(effect, (j, f, 0))
                store(meat, (i, j, 0), total)
                store(meat, (j, i, 0), total)
        spare = splat(terms[0]) + k2a * (splat(terms[1]) + k2a * splat(terms[2]))
        for i in range(p):
            for j in range(p):
                total = zero
                for k in range(p):
                    total = total + load(inverse, (i, k, v)) * load(meat, (k, j, 0))
                store(mixed, (i, j, 0), total)
            spare = spare - load(mixed, (i, i, 0))
        noise = load(rss, (v,)) / spare
        for i in range(p):
            for j in range(i + 1):
                total = zero
                for k in range(p):
                    total = total + load(mixed, (i, k, 0)) * load(inverse, (k, j, v))
                store(covariance, (i, j, v), total * noise)
                store(covariance, (j, i, v), total * noise)
