"""Who takes part in a study: the rows with an outcome, their subjects, and whether there are enough of them."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array
from positra.harmonize.base import Harmonizer
from positra.harmonize.design import MAX_BATCHES
from positra.predict.outcome import Outcome, read_outcome

FEWEST_EVENTS, FEWEST_SUBJECTS, FEWEST_IN_BATCH = 6, 12, 8
FEWEST_EXTERNAL, MAX_LEFT_OUT = 5, 2000


def _keys(column: pd.Series) -> pd.Series:
    return column.astype(str).str.strip().str.casefold()


def labelled(
    table: pd.DataFrame, roles: list[str], subject: str | None, labels: dict[str, Any]
) -> tuple[pd.DataFrame, Outcome, Array]:
    if absent := [name for name in (*roles, *filter(None, [subject])) if name not in table]:
        raise InputError(f"there is no column {absent[0]!r}. Name a column of the table.")
    if not (known := table[roles].notna().all(axis=1)).any():
        raise InputError(f"no row has a value of {' and '.join(map(repr, roles))}.")
    if not known.all():
        message = f"the table: {(~known).sum()} of {len(known)} rows have no {' or no '.join(roles)}, and are left out."
        warnings.warn(message, InputWarning, stacklevel=3)
    table = table[known]
    if subject and table[subject].isna().any():
        raise InputError(f"{subject!r} is missing in {table[subject].isna().sum()} rows. Fill it in.")
    truth = read_outcome(table[roles[0]].infer_objects(), time=table[roles[1]] if roles[1:] else None, **labels)
    people = pd.factorize(_keys(table[subject]))[0] if subject else np.arange(len(table))
    return table, replace(truth, subject=people), people


def check_counts(truth: Outcome, people: Array, name: str, folds: int, scheme: str, nested: bool) -> None:
    classes = np.bincount(truth.strata(people), minlength=2)
    counts = {"continuous": {}, "time": {"with": classes[1]}, "binary": {"with": classes[1], "without": classes[0]}}[
        truth.task
    ]
    for which, count in counts.items():
        if count < (fewest := FEWEST_EVENTS * (1 + nested)):
            raise InputError(f"{count} subjects are {which} the event {name!r}, and validation needs {fewest} or more.")
        if count < folds:
            raise InputError(
                f"{count} subjects are {which} the event {name!r}, fewer than the {folds} folds. Give --folds {count}."
            )
    if classes.sum() < max(FEWEST_SUBJECTS, 2 * folds):
        raise InputError(
            f"{classes.sum()} subjects are too few. Give {FEWEST_SUBJECTS} or more, and two for each fold."
        )
    if scheme == "loo" and classes.sum() > MAX_LEFT_OUT:
        raise InputError(f"leave-one-out is limited to {MAX_LEFT_OUT:,} subjects. Use k-fold validation.")


def fold_strata(
    table: pd.DataFrame, truth: Outcome, people: Array, harmonizer: Harmonizer | None, roles: list[str]
) -> Array:
    """By outcome, and within that by batch, so that every fold can harmonize every batch."""
    strata = truth.strata(people) * MAX_BATCHES
    if harmonizer is None:
        return strata
    terms = [harmonizer.batch, *harmonizer.covariate_names()]
    if both := [name for name in terms if name in roles]:
        raise InputError(f"{both[0]!r} is the outcome, and must not shape the harmonization. Leave it out.")
    if harmonizer.batch not in table:
        raise InputError(f"there is no column {harmonizer.batch!r}. Name a column of the table.")
    batch, names = pd.factorize(_keys(table[harmonizer.batch]))
    sizes = pd.Series(people).groupby(batch).nunique()
    if sizes.min() < FEWEST_IN_BATCH:
        raise InputError(
            f"the batch {names[sizes.idxmin()]!r} has {sizes.min()} subjects, and harmonizing within folds needs "
            f"{FEWEST_IN_BATCH} or more. Merge or remove it."
        )
    rarest = pd.Series(sizes.to_numpy().argsort().argsort()[batch]).groupby(people).min().to_numpy()
    return strata + np.minimum(rarest, MAX_BATCHES - 1)


def check_external(truth: Outcome, people: Array) -> None:
    """With fewer subjects in a class, intervals would be far too narrow."""
    counts = truth.class_sizes(people)
    if people.max() + 1 < 2 * FEWEST_EXTERNAL or (truth.task != "continuous" and min(counts) < FEWEST_EXTERNAL):
        raise InputError(
            f"a test needs {2 * FEWEST_EXTERNAL} subjects, and {FEWEST_EXTERNAL} or more with an event and "
            "without one. For fewer, use predict apply."
        )


def check_strangers(external: pd.Series, training: pd.Series) -> None:
    if shared := len(set(_keys(external)) & set(_keys(training))):
        raise InputError(f"{shared} of its {external.name!r} are in the training table too. Remove or rename them.")
