"""PEACE's likelihood: two classes of scans, each with its own mean and SD for every feature.

Features are standardized. Within a batch, the log density of a class is linear in `statistics`, so a likelihood is
one matrix product. The functions take NumPy or JAX arrays, so a fitted model applies without JAX.
"""

from typing import Any, NamedTuple

import numpy as np

from positra.core.typing import Array


class Parameters(NamedTuple):
    """One draw, or several along a first axis. The reference batch has shift 0 and scale 1."""

    coefficients: Any  # classes by (1 + covariates) by features
    sd: Any  # classes by features
    shift: Any  # batches by features
    scale: Any  # batches by features
    share: Any  # batches; of the second class


class Statistics(NamedTuple):
    """What the likelihood needs of the scans of one batch, and which features have a gap in it."""

    matrix: Any
    gapped: Array


def statistics(y: Array, x: Array) -> Statistics:
    """`x` starts with a column of ones; `y` is NaN where it is missing."""
    missing, products = np.isnan(y), (x[:, :, None] * x[:, None]).reshape(len(x), -1)
    y, gapped = np.where(missing, 0, y), np.flatnonzero(missing.any(axis=0))
    blocks = [y**2, x[:, :, None] * y[:, None], products, products[:, :, None] * missing[:, None, gapped]]
    return Statistics(np.hstack([block.reshape(len(x), -1) for block in blocks]), gapped)


def log_joint(data: Statistics, parameters: Parameters, batch: int) -> Any:
    """The log density of each scan of a batch together with each class, up to a constant: (..., 2, n_scans)."""
    xp, terms = parameters.sd.__array_namespace__(), parameters.coefficients.shape[-2]
    sd = parameters.sd * parameters.scale[..., batch, None, :]
    first, precision = np.eye(terms)[0, :, None], sd**-2
    mean = parameters.coefficients + first * parameters.shift[..., batch, None, None, :]
    linear = mean * precision[..., None, :]
    square = -linear[..., :, None, :] * mean[..., None, :, :] / 2
    square = square - first[:, None] * first * xp.log(sd)[..., None, None, :]
    blocks = [-precision / 2, linear, square.sum(axis=-1), -square[..., data.gapped]]
    weights = xp.concat([block.reshape(*sd.shape[:-1], -1) for block in blocks], axis=-1)
    density = (weights.reshape(-1, weights.shape[-1]) @ data.matrix.T).reshape(*sd.shape[:-1], -1)
    share = parameters.share[..., batch]
    return density + xp.log(xp.stack([1 - share, share], axis=-1))[..., None]


def second_class(joint: Array) -> Array:
    """The probability of the second class, from `log_joint`."""
    return (1 + np.tanh((joint[..., 1, :] - joint[..., 0, :]) / 2)) / 2


class Mode(NamedTuple):
    """A local maximum, and for each feature the covariance there of its free shifts, then its coefficients."""

    parameters: Parameters
    covariance: Array
    class_sizes: Array
    log_likelihood: float


def find_mode(y: Array, x: Array, batch: Array, reference: int, data: list[Statistics]) -> Mode:
    """The best of several runs of expectation-maximization, which start from cuts along the first component."""
    centred = np.nan_to_num(y)
    for b in range(len(data)):
        centred[batch == b] -= centred[batch == b].mean(axis=0)
    axis = np.linalg.svd(centred, full_matrices=False).Vh[0]
    score, starts = centred @ axis * (np.sign(axis.sum()) or 1), []
    for cut in (0.2, 0.5, 0.8):  # the same share of every batch, and the same point in its range
        by_share, by_range = np.empty((2, len(y)))
        for rows in (batch == b for b in range(len(data))):
            by_share[rows] = score[rows] > np.quantile(score[rows], cut)
            by_range[rows] = score[rows] > np.quantile(score[rows], [0.02, 0.98]) @ [1 - cut, cut]
        starts += [by_share, by_range]
    modes = [_climb(y, x, batch, reference, data, start) for start in starts]
    return max(modes, key=lambda mode: mode.log_likelihood)


def _climb(y: Array, x: Array, batch: Array, reference: int, data: list[Statistics], second: Array) -> Mode:
    present, values, indicators = ~np.isnan(y), np.nan_to_num(y), np.eye(len(data))[batch]
    free, features = np.arange(len(data)) != reference, y.shape[1]
    designs = np.array([np.hstack([indicators[:, free], x * (c == 0), x * (c == 1)]) for c in (0, 1)])
    width = designs.shape[-1]
    products = (designs[..., None] * designs[..., None, :]).reshape(2 * len(y), -1)
    sd, scale, shift, last = (
        np.ones((2, features)),
        np.ones((len(data), features)),
        np.zeros((len(data), features)),
        -np.inf,
    )
    for _ in range(100):
        belongs = np.array([1 - second, second])[:, :, None] * present
        weights = belongs / (sd[:, None] * scale[batch]) ** 2
        covariance = np.linalg.inv(
            (weights.reshape(-1, features).T @ products).reshape(-1, width, width) + np.eye(width)
        )
        solution = np.einsum("kab,bk->ak", covariance, (designs.mT @ (weights * values)).sum(axis=0))
        squares = belongs * (values - designs @ solution) ** 2
        sd = np.sqrt(((squares / scale[batch] ** 2).sum(axis=1) + 0.01) / (belongs.sum(axis=1) + 1))
        spread = (indicators.T @ (squares / sd[:, None] ** 2).sum(axis=0) + 1) / (indicators.T @ present + 1)
        scale, sd = np.sqrt(spread / spread[reference]), sd * np.sqrt(spread[reference])
        shift[free] = solution[: free.sum()]
        share = (second @ indicators + 1) / (indicators.sum(axis=0) + 2)
        parameters = Parameters(solution[free.sum() :].reshape(2, -1, features), sd, shift, scale, share)
        joints = [log_joint(part, parameters, b) for b, part in enumerate(data)]
        for b, joint in enumerate(joints):
            second[batch == b] = second_class(joint)
        total = float(sum(np.logaddexp(*joint).sum() for joint in joints))
        if abs(total - last) < 0.01:
            break
        last = total
    return Mode(parameters, covariance, np.array([len(y) - second.sum(), second.sum()]), total)
