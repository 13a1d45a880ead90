"""The share of pairs that a score puts in the right order: AUROC and Harrell's C, with DeLong's variance."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from positra.core.errors import InputError
from positra.core.jit import kernel
from positra.core.typing import Array, Mask


class Ordering(NamedTuple):
    """Row i should score above row j if ``case[i]`` and ``rank[i] < rank[j]``. A pair has both rows' weights.

    Two rows of one `subject` make no pair.
    """

    case: Mask
    rank: Array
    weight: Array
    subject: Array | None = None

    @classmethod
    def of_labels(cls, positive: Mask, weight: Array | None = None) -> "Ordering":
        return cls(positive, 1.0 - positive, np.ones(len(positive)) if weight is None else weight)


class Concordance(NamedTuple):
    """The estimate, and each row's influence on it."""

    value: float
    influence: Array


def concordance(ordering: Ordering, blocks: Iterable[tuple[Array, Array]]) -> Concordance:
    """Over the pairs within each block of (rows, scores). Scores of different models are never compared."""
    sums = np.zeros((2, len(ordering.case)))
    for rows, scores in blocks:
        case, rank, weight = ordering.case[rows], ordering.rank[rows], ordering.weight[rows]
        sums[:, rows] += _pairs(
            scores.astype(float),
            case,
            rank,
            weight,
            rows.copy() if ordering.subject is None else ordering.subject[rows],
        )
    if not (total := sums[1].sum() / 2):
        return Concordance(np.nan, sums[0])
    value = sums[0].sum() / 2 / total
    return Concordance(float(value), (sums[0] - value * sums[1]) / total)


def delong_variance(influence: Array, case: Mask, subject: Array) -> float:
    """The variance of a concordance, or of a difference of two, for fixed scores. Subjects may have several rows."""
    totals, cases = np.bincount(subject, influence), np.bincount(subject, case) > 0
    return float(sum(len(part) * part.var(ddof=1) for part in (totals[cases], totals[~cases]) if len(part) > 1))


def typical_variance(auroc: float, cases: int, controls: int) -> float:
    """That of an AUROC in this many subjects, for a score without ties (Hanley and McNeil 1982)."""
    excess = (cases - 1) * (auroc / (2 - auroc) - auroc**2) + (controls - 1) * (2 / (1 + auroc) - 1) * auroc**2
    return (auroc * (1 - auroc) + excess) / (cases * controls) if cases and controls else np.nan


class DeLong(NamedTuple):
    """Two AUROCs with their variances, and the two-sided test that they are equal."""

    auroc: tuple[float, float]
    variance: tuple[float, float]
    z: float
    p: float


def delong_test(outcome: ArrayLike, first: ArrayLike, second: ArrayLike) -> DeLong:
    """Compare the AUROCs of two scores of the same subjects, one row each (DeLong et al. 1988).

    Examples
    --------
    >>> delong_test([0, 0, 1, 1], [1, 2, 3, 4], [1, 3, 2, 4]).auroc
    (1.0, 0.75)
    """
    labels, scores = np.asarray(outcome), np.asarray([first, second], float)
    if set(labels.tolist()) != {0, 1} or scores.shape != (2, len(labels)) or not np.isfinite(scores).all():
        raise InputError("DeLong's test needs outcomes of 0 and 1, and two finite scores for each.")
    ordering, rows = Ordering.of_labels(labels.astype(bool)), np.arange(len(labels))
    a, b = (concordance(ordering, [(rows, score)]) for score in scores)
    own, other, both = (delong_variance(x, ordering.case, rows) for x in (a[1], b[1], a[1] - b[1]))
    z = (a.value - b.value) / np.sqrt(both) if both else np.nan
    return DeLong((a.value, b.value), (own, other), float(z), float(2 * ndtr(-abs(z))))


@kernel
def _pairs(score: Array, case: Mask, rank: Array, weight: Array, subject: Array) -> Array:
    """For each row, the weight of its pairs that are in order (ties count half), and of all its pairs."""
    right, every = np.zeros(len(score)), np.zeros(len(score))
    for i in np.flatnonzero(case):
        own_right = own_every = 0.0
        for j in range(len(score)):
            pair = weight[i] * weight[j] * ((rank[i] < rank[j]) & (subject[i] != subject[j]))
            credit = pair * ((score[i] > score[j]) + 0.5 * (score[i] == score[j]))
            right[j], every[j] = right[j] + credit, every[j] + pair
            own_right, own_every = own_right + credit, own_every + pair
        right[i], every[i] = right[i] + own_right, every[i] + own_every
    return np.vstack((right, every))
