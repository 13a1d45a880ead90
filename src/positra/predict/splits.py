"""Ways to hold subjects out. A subject's rows always stay together."""

from typing import NamedTuple

import numpy as np

from positra.core.typing import Array

MOST_PAIRS = 1000


class Split(NamedTuple):
    """Rows to train on (a bootstrap repeats some) and to test on.

    Splits with one `repeat` are pooled for measures of probability, unless it is -1. `ranked` ones count for AUROC.
    """

    train: Array
    test: Array
    repeat: int = 0
    ranked: bool = True


def deal(strata: Array, count: int, rng: np.random.Generator) -> Array:
    """A fold for each subject, with every stratum spread as evenly as it can be."""
    order, fold = np.lexsort((rng.random(len(strata)), strata)), np.empty(len(strata), np.intp)
    fold[order] = rng.permutation(count)[np.arange(len(strata)) % count]
    return fold


def k_fold(
    subject: Array, strata: Array, folds: int, rng: np.random.Generator, repeat: int = 0, within: Array | None = None
) -> list[Split]:
    """`subject` numbers each row and `strata` describes each subject. Only the rows `within` take part."""
    rows = np.arange(len(subject)) if within is None else within
    people, person = np.unique(subject[rows], return_inverse=True)
    fold = deal(strata[people], folds := min(folds, len(people)), rng)[person]
    return [Split(rows[fold != k], rows[fold == k], repeat) for k in range(folds)]


def leave_one_out(subject: Array, cases: Array | None, rng: np.random.Generator) -> list[Split]:
    """Each subject alone, for probabilities; then pairs, for ranks. With `cases`, a pair has one of each kind."""
    rows, count = np.arange(len(subject)), subject.max() + 1
    first, second = (
        (rng.permutation(count),) * 2
        if cases is None
        else (rng.permutation(np.flatnonzero(x)) for x in (cases, ~cases))
    )
    first, second = sorted((first, second), key=len)
    rounds = np.arange(1, (count + 1) // 2) if cases is None else np.arange(len(second))
    rounds = rounds[
        np.linspace(0, len(rounds), min(len(rounds), -(-MOST_PAIRS // len(first))), endpoint=False).astype(int)
    ]
    pairs = [(one, second[(i + shift) % len(second)]) for shift in rounds for i, one in enumerate(first)]
    alone = [Split(rows[subject != one], rows[subject == one], 0, False) for one in range(count)]
    return alone + [Split(rows[~out], rows[out], -1) for out in (np.isin(subject, pair) for pair in pairs)]


def bootstrap(subject: Array, strata: Array, count: int, rng: np.random.Generator) -> list[Split]:
    """Subjects are drawn with replacement within each stratum, and those not drawn are the test."""
    rows, members, splits = np.arange(len(subject)), [np.flatnonzero(strata == s) for s in np.unique(strata)], []
    for repeat in range(count):
        drawn = np.concatenate([rng.choice(people, len(people)) for people in members])
        times = np.bincount(drawn, minlength=len(strata))[subject]
        splits.append(Split(rows.repeat(times), rows[times == 0], repeat))
    return [split for split in splits if len(split.test)]
