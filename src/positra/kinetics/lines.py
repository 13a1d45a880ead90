"""Weighted two-term regressions for Logan and Patlak plots, with curves as vector lanes.

Both return rows of slope, intercept, their standard errors and the RSS. They do what `linear.least_squares`
does, without forming a design for each curve, at several times its speed.
"""

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, load, root, splat, store
from positra.core.typing import Array


@kernel
def shared_line(x: Array, level: Array, curves: Array, weights: Array) -> Array:
    """Fit ``curves = slope x + intercept level``."""
    size = overlap = spread = 0.0
    for f in range(len(x)):
        size, overlap = size + weights[f] * level[f] ** 2, overlap + weights[f] * level[f] * x[f]
    lean = overlap / size
    for f in range(len(x)):
        spread += weights[f] * (x[f] - lean * level[f]) ** 2
    probes = np.empty((2, len(x)))
    for f in range(len(x)):
        probes[0, f] = weights[f] * (x[f] - lean * level[f]) / spread
        probes[1, f] = weights[f] * level[f] / size - lean * probes[0, f]
    out, per_degree = np.empty((5, curves.shape[1])), _per_degree(weights)
    for v in range(0, curves.shape[1], LANES):
        slope = intercept = rss = splat(0.0)
        for f in range(len(x)):
            value = load(curves, (f, v))
            slope, intercept = slope + value * splat(probes[0, f]), intercept + value * splat(probes[1, f])
        for f in range(len(x)):
            rest = load(curves, (f, v)) - slope * splat(x[f]) - intercept * splat(level[f])
            rss = rss + splat(weights[f]) * rest * rest
        noise = root(rss * splat(per_degree))
        store(out, (0, v), slope)
        store(out, (1, v), intercept)
        store(out, (2, v), noise * splat(np.sqrt(1 / spread)))
        store(out, (3, v), noise * splat(np.sqrt(1 / size + lean * lean / spread)))
        store(out, (4, v), rss)
    return out


@kernel
def logan_line(area: Array, integrals: Array, curves: Array, weights: Array) -> Array:
    """Fit ``integrals / curves = slope area / curves + intercept``."""
    out, points = np.empty((5, curves.shape[1])), np.zeros((2, len(area), LANES))
    per_degree, per_weight, zero = splat(_per_degree(weights)), splat(1 / weights.sum()), splat(0.0)
    for v in range(0, curves.shape[1], LANES):
        mean_x = mean_y = spread = overlap = rss = zero
        for f in range(len(area)):
            if weights[f]:
                scale = splat(1.0) / load(curves, (f, v))
                x, y = splat(area[f]) * scale, load(integrals, (f, v)) * scale
                mean_x, mean_y = mean_x + splat(weights[f]) * x, mean_y + splat(weights[f]) * y
                store(points, (0, f, 0), x)
                store(points, (1, f, 0), y)
        mean_x, mean_y = mean_x * per_weight, mean_y * per_weight
        for f in range(len(area)):
            x, y = load(points, (0, f, 0)) - mean_x, load(points, (1, f, 0)) - mean_y
            spread, overlap = spread + splat(weights[f]) * x * x, overlap + splat(weights[f]) * x * y
        slope = overlap / spread
        intercept = mean_y - slope * mean_x
        for f in range(len(area)):
            rest = load(points, (1, f, 0)) - slope * load(points, (0, f, 0)) - intercept
            rss = rss + splat(weights[f]) * rest * rest
        variance = rss * per_degree / spread
        store(out, (0, v), slope)
        store(out, (1, v), intercept)
        store(out, (2, v), root(variance))
        store(out, (3, v), root(variance * (spread * per_weight + mean_x * mean_x)))
        store(out, (4, v), rss)
    return out


@kernel
def _per_degree(weights: Array) -> float:
    used = 0
    for weight in weights:
        used += weight > 0
    return 1 / (used - 2)
