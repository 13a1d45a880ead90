"""Measures of one set of predictions, with a weight for each row. Ranks within folds are in `stats.concordance`."""

import numpy as np
from scipy.special import expit, logit

from positra.core.typing import Array, Mask

SHARES = {"auroc", "concordance", "auprc", "sensitivity", "specificity", "ppv", "npv", "brier"}
RANGES = {"mcc": (-1, 1), "spearman": (-1, 1), "r2": (-np.inf, 1), "rmse": (0, np.inf), "mae": (0, np.inf)}


def of_risks(event: Mask, weight: Array, risk: Array, ranking: Array, called: Mask) -> dict[str, float]:
    """`ranking` orders the rows as `risk` would with one intercept for all, and `called` marks the predicted events."""
    hits, alarms, misses, rest = (
        weight[(called == a) & (event == b)].sum() for a, b in ((1, 1), (1, 0), (0, 1), (0, 0))
    )
    _, recall, precision = curves(event, weight, ranking)
    margins = (hits + alarms) * (hits + misses) * (rest + alarms) * (rest + misses)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "auprc": np.diff(recall) @ precision[1:],
            "sensitivity": hits / (hits + misses),
            "specificity": rest / (rest + alarms),
            "ppv": hits / (hits + alarms),
            "npv": rest / (rest + misses),
            "mcc": (hits * rest - alarms * misses) / np.sqrt(margins) if margins else 0.0,
            "spearman": spearman(ranking[weight > 0], event[weight > 0]),
            "brier": weight @ (risk - event) ** 2 / weight.sum(),
            "calibration_in_the_large": weight @ (event - risk) / weight.sum(),
            "calibration_slope": logistic_line(logit(ranking.clip(1e-9, 1 - 1e-9)), event * 1.0, weight)[1],
        }


def of_numbers(y: Array, predicted: Array, ranking: Array) -> dict[str, float]:
    error = y - predicted
    return {
        "spearman": spearman(ranking, y),
        "r2": 1 - np.mean(error**2) / y.var() if y.var() else np.nan,
        "rmse": np.sqrt(np.mean(error**2)),
        "mae": np.abs(error).mean(),
        "calibration_in_the_large": error.mean(),
        "calibration_slope": np.cov(ranking, y, ddof=0)[0, 1] / ranking.var() if np.ptp(ranking) else np.nan,
    }


def curves(event: Mask, weight: Array, score: Array) -> tuple[Array, Array, Array]:
    """The false-positive rate, recall and precision at each threshold, from calling nobody to calling everybody."""
    level = np.unique(-score, return_inverse=True)[1]
    hits, alarms = (np.append(0, np.bincount(level, weight * kind).cumsum()) for kind in (event, ~event))
    with np.errstate(divide="ignore", invalid="ignore"):
        return alarms / alarms[-1], hits / hits[-1], np.where(hits + alarms > 0, hits / (hits + alarms), 1)


def spearman(x: Array, y: Array) -> float:
    """Zero if either is constant, as a model that ranks nobody has no skill."""
    ranks = []
    for values in (x, y):
        _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((counts.cumsum() - counts / 2 - len(values) / 2)[level])
    return float(ranks[0] @ ranks[1] / (np.linalg.norm(ranks[0]) * np.linalg.norm(ranks[1]) or 1))


def logistic_line(x: Array, y: Array, weight: Array) -> tuple[float, float]:
    """The intercept and slope of a logistic regression; NaN if `x` is constant or separates the classes."""
    if not (sd := x.std()) > 1e-7:
        return np.nan, np.nan
    z, line = np.array([np.ones(len(x)), (x - x.mean()) / sd]), np.zeros(2)
    for _ in range(25):
        p = expit(line @ z)
        line += (step := np.linalg.solve(z * (weight * p * (1 - p)) @ z.T + 1e-9 * np.eye(2), z @ (weight * (y - p))))
        if np.abs(step).max() < 1e-7:
            return float(line[0] - line[1] * x.mean() / sd), float(line[1] / sd)
    return np.nan, np.nan


def threshold_for(specificity: float, event: Mask, weight: Array, risk: Array) -> float:
    """The lowest risk that this share of those without the event do not exceed."""
    order = np.flatnonzero(~event)[np.argsort(risk[~event])]
    share = weight[order].cumsum() / weight[order].sum()
    return float(risk[order[min(share.searchsorted(specificity - 1e-12), len(order) - 1)]])
