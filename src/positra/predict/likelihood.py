"""The logistic, Gaussian and Cox likelihoods, and the two ways in which linear models search them.

Rows are sorted by time and padded to whole vectors, and `x` is features by rows. A row counts as often as its
`weight`, so a fold or a bootstrap sample is a set of weights over the same matrix.
"""

from typing import NamedTuple

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, lane_sum, load, splat, store
from positra.core.typing import Array
from positra.predict.outcome import Outcome

_BINARY, _CONTINUOUS, _TIME = range(3)
RIDGE = 0.01  # keeps a forward selection finite when the classes separate


class Problem(NamedTuple):
    """`x`, the task's number, the outcome and its time, as the kernels take them."""

    x: Array
    task: int
    y: Array
    time: Array


def arrange(z: Array, outcome: Outcome, weights: Array) -> tuple[Problem, Array]:
    """The problem, and `weights` (any number by rows) in its order."""
    order, size = np.argsort(outcome.time, kind="stable"), -(-len(z) // LANES) * LANES

    def padded(values: Array, fill: float = 0.0) -> Array:
        result = np.full((*values.shape[:-1], size), fill)
        result[..., : len(z)] = values[..., order]
        return result

    task = ("binary", "continuous", "time").index(outcome.task)
    return Problem(padded(z.T), task, padded(outcome.y), padded(outcome.time, np.inf)), padded(weights)


@kernel
def working(problem: Problem, weight: Array, eta: Array, residual: Array, curvature: Array) -> float:
    """The negative log likelihood. Fills its negative gradient in `eta`, and a diagonal that bounds its Hessian."""
    y, time, n, loss = problem.y, problem.time, len(eta), 0.0
    if problem.task != _TIME:
        for i in range(n):
            mean, spread = eta[i], 1.0
            if problem.task == _CONTINUOUS:
                loss += weight[i] * (y[i] - mean) ** 2 / 2
            elif weight[i] > 0:
                small = np.exp(-abs(eta[i]))
                mean, spread = (1.0 if eta[i] > 0 else small) / (1 + small), max(small / (1 + small) ** 2, 1e-6)
                loss += weight[i] * (np.log1p(small) + max(eta[i], 0.0) - y[i] * eta[i])
            residual[i], curvature[i] = weight[i] * (y[i] - mean), weight[i] * spread
        return loss
    top, at_risk = eta.max(), 0.0
    for i in range(n - 1, -1, -1):  # Breslow's rule: tied rows share one risk set
        residual[i] = weight[i] * np.exp(max(eta[i] - top, -200.0))
        at_risk += residual[i]
        curvature[i] = at_risk
    first, hazard = 0, 0.0
    while first < n:
        last, events, at_risk = first, 0.0, curvature[first]
        while last < n and time[last] == time[first]:
            events, loss = events + weight[last] * y[last], loss - weight[last] * y[last] * (eta[last] - top)
            last += 1
        if events > 0:
            loss, hazard = loss + events * np.log(at_risk), hazard + events / at_risk
        for i in range(first, last):
            expected = residual[i] * hazard
            residual[i], curvature[i] = weight[i] * y[i] - expected, expected + 1e-9 * weight[i]
        first = last
    return loss


@kernel
def held_out_loss(problem: Problem, everyone: Array, weight: Array, eta: Array) -> float:
    """What the rows that `weight` leaves out add to the loss. For Cox's model, they join the others' risk sets."""
    a, b = np.empty(len(eta)), np.empty(len(eta))
    if problem.task != _TIME:
        return working(problem, everyone - weight, eta, a, b)
    return working(problem, everyone, eta, a, b) - working(problem, weight, eta, a, b)


@kernel
def _dot(x: Array, j: int, v: Array) -> float:
    total = splat(0.0)
    for i in range(0, len(v), LANES):
        total = total + load(x, (j, i)) * load(v, (i,))
    return lane_sum(total)


@kernel
def _weighted_square(x: Array, j: int, w: Array) -> float:
    total = splat(0.0)
    for i in range(0, len(w), LANES):
        total = total + load(x, (j, i)) * load(x, (j, i)) * load(w, (i,))
    return lane_sum(total)


@kernel
def _descend(problem: Problem, weight: Array, l1: float, l2: float, tolerance: float, beta: Array, eta: Array) -> None:
    """Coordinate descent on successive quadratic approximations, from `beta` (the intercept is last) and its `eta`."""
    x, n, p = problem.x, len(eta), len(problem.x)
    residual, curvature, active, scale = np.empty(n), np.empty(n), np.empty(p, np.int64), np.empty(p)
    l1, l2, tolerance = l1 * weight.sum(), l2 * weight.sum(), tolerance * weight.sum()
    for _ in range(100):
        working(problem, weight, eta, residual, curvature)
        count, total = 0, curvature.sum()
        for j in range(p):
            if beta[j] != 0 or abs(_dot(x, j, residual)) > l1:
                active[count], scale[j] = j, _weighted_square(x, j, curvature)
                count += 1
        first_sweep = 0.0
        for sweep in range(1000):
            step = residual.sum() / total
            largest = total * step**2
            beta[p] += step
            for i in range(n):
                eta[i], residual[i] = eta[i] + step, residual[i] - step * curvature[i]
            for j in active[:count]:
                pull = _dot(x, j, residual) + scale[j] * beta[j]
                step = np.sign(pull) * max(abs(pull) - l1, 0.0) / (scale[j] + l2) - beta[j]
                if step != 0:
                    beta[j], largest = beta[j] + step, max(largest, scale[j] * step**2)
                    for i in range(0, n, LANES):
                        change = load(x, (j, i)) * splat(step)
                        store(eta, (i,), load(eta, (i,)) + change)
                        store(residual, (i,), load(residual, (i,)) - change * load(curvature, (i,)))
            first_sweep = first_sweep if sweep else largest
            if largest < max(tolerance, 0.01 * first_sweep):
                break
        if first_sweep < tolerance:
            break


@kernel
def penalty_path(problem: Problem, everyone: Array, folds: Array, ratio: float, shares: Array) -> tuple[Array, Array]:
    """The elastic net's penalties, as `shares` of the least that leaves nothing, and their cross-validated losses.

    The folds go down the path together, and stop once five steps have brought no gain.
    """
    n, p = len(everyone), len(problem.x)
    beta, eta, residual = np.zeros((len(folds) + 1, p + 1)), np.zeros((len(folds) + 1, n)), np.empty(n)
    _descend(problem, everyone, 1e30, 1.0, 1e-12, beta[-1], eta[-1])
    working(problem, everyone, eta[-1], residual, np.empty(n))
    top = 1e-12
    for j in range(p):
        top = max(top, abs(_dot(problem.x, j, residual)) / everyone.sum() / ratio)
    penalties, losses = top * shares, np.full(len(shares), np.inf)
    for step, penalty in enumerate(penalties):
        losses[step] = 0.0
        for k in range(len(folds)):
            _descend(problem, folds[k], penalty * ratio, penalty * (1 - ratio), 1e-5, beta[k], eta[k])
            losses[step] += held_out_loss(problem, everyone, folds[k], eta[k])
        if step - losses.argmin() >= 5:
            break
    return penalties, losses


@kernel
def elastic_net(problem: Problem, weight: Array, ratio: float, penalties: Array) -> Array:
    """The coefficients, then the intercept, at the last of these falling penalties."""
    beta, eta = np.zeros(len(problem.x) + 1), np.zeros(len(weight))
    for penalty in penalties:
        tolerance = 1e-11 if penalty == penalties[-1] else 1e-4
        _descend(problem, weight, penalty * ratio, penalty * (1 - ratio), tolerance, beta, eta)
    return beta


@kernel
def newton(problem: Problem, weight: Array, chosen: Array, beta: Array, eta: Array) -> tuple[float, Array, Array]:
    """Fit an intercept and the `chosen` features, in place from `beta`.

    Returns the loss, the negative gradient in `eta` that is left, and the weighted design made orthonormal.
    """
    n, size = len(eta), len(chosen) + 1
    design, residual, curvature = np.ones((size, n)), np.empty(n), np.empty(n)
    for a in range(1, size):
        for i in range(n):
            design[a, i] = problem.x[chosen[a - 1], i]
    basis, lower, step = np.empty((size + 1, n)), np.zeros((size, size)), np.zeros(size)
    best = loss = np.inf
    for _ in range(200):
        eta.fill(0.0)
        for a in range(size):
            for i in range(n):
                eta[i] += beta[a] * design[a, i]
        loss = cost = working(problem, weight, eta, residual, curvature)
        for a in range(1, size):
            cost += RIDGE * beta[a] ** 2 / 2
        if not cost <= best + 1e-9:  # too long a step: go half of it back
            for a in range(size):
                step[a] /= 2
                beta[a] -= step[a]
            continue
        best, gain = cost, 0.0
        for a in range(size):  # Cholesky's factor and the forward substitution, row by row
            for i in range(n):
                basis[a, i] = design[a, i] * curvature[i]
            step[a] = _dot(design, a, residual) - RIDGE * beta[a] * (a > 0)
            for b in range(a + 1):
                value = _dot(design, b, basis[a]) + RIDGE * (a == b)
                for c in range(b):
                    value -= lower[a, c] * lower[b, c]
                lower[a, b] = value / lower[b, b] if b < a else np.sqrt(max(value, 1e-12))
            for b in range(a):
                step[a] -= lower[a, b] * step[b]
            step[a] /= lower[a, a]
            gain += step[a] ** 2
        if gain < 1e-8:
            break
        for a in range(size - 1, -1, -1):
            for b in range(a + 1, size):
                step[a] -= lower[b, a] * step[b]
            step[a] /= lower[a, a]
            beta[a] += step[a]
    for a in range(size):
        for b in range(a):
            for i in range(n):
                basis[a, i] -= lower[a, b] * basis[b, i]
        for i in range(n):
            basis[a, i] /= lower[a, a]
    for i in range(n):
        basis[size, i] = curvature[i]
    return loss, residual, basis


@kernel
def forward(problem: Problem, everyone: Array, weights: Array, order: int, hold_out: bool) -> tuple[Array, Array]:
    """For each set of weights: the features as they enter, by the largest score statistic, and the loss after each.

    The loss is that of the rows left out, if `hold_out`.
    """
    chosen, losses = np.zeros((len(weights), order), np.int64), np.empty((len(weights), order))
    for k, weight in enumerate(weights):
        beta, eta, free = np.zeros(order + 1), np.empty(len(weight)), np.ones(len(problem.x), np.bool_)
        _, residual, basis = newton(problem, weight, chosen[k, :0], beta, eta)
        for size in range(order):
            best = -1.0
            for j in range(len(free)):
                if not free[j]:
                    continue
                information = _weighted_square(problem.x, j, basis[-1]) + RIDGE
                for a in range(size + 1):
                    information -= _dot(problem.x, j, basis[a]) ** 2
                statistic = _dot(problem.x, j, residual) ** 2 / max(information, RIDGE)
                if statistic > best:
                    best, chosen[k, size] = statistic, j
            free[chosen[k, size]] = False
            loss, residual, basis = newton(problem, weight, chosen[k, : size + 1], beta, eta)
            losses[k, size] = held_out_loss(problem, everyone, weight, eta) if hold_out else loss
    return chosen, losses
