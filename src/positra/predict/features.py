"""Which columns are features, how they are coded, and the checks that keep the answer out of them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array
from positra.harmonize.design import Term, codes_of, levels_of
from positra.predict.metrics import spearman
from positra.predict.outcome import Outcome

MAX_LEVELS, _FEWEST_GROUPS = 20, 20
_PERSON = re.compile(
    r"(subject|subj|sub|patient|participant|pat|case|person|pt)[\W_]*(id|no|nr|number|code|name)?|id|rid|oasisid|mrn",
    re.I,
)
_OTHER_ID = re.compile(r"(.*[\W_])?(id|uid|index)|lesion|scan|row|unnamed: \d+|", re.I)


@dataclass(frozen=True)
class Coding:
    """Features by name. A number is one column; a category has one for each level after its first."""

    terms: list[Term]

    @classmethod
    def learn(cls, table: pd.DataFrame, names: Sequence[str]) -> Coding:
        return cls([Term(name, [] if is_number(table[name]) else levels_of(table[name].dropna())) for name in names])

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms]

    @property
    def columns(self) -> list[str]:
        return [title for term in self.terms for title in [f"{term.name}={x}" for x in term.levels[1:]] or [term.name]]

    def matrix(self, table: pd.DataFrame) -> Array:
        if absent := [name for name in self.names if name not in table]:
            more = f" and {len(absent) - 1} more" * (len(absent) > 1)
            raise InputError(
                f"the column {absent[0]!r}{more} that the model uses is missing. Add it, with n/a for gaps."
            )
        plain = [term.name for term in self.terms if not term.levels]
        if words := [name for name, dtype in table[plain].dtypes.items() if dtype.kind not in "biuf"]:
            raise InputError(f"{words[0]!r} held numbers in training, but holds text. Code it the same.")
        numbers, blocks = iter(table[plain].to_numpy(float, na_value=np.nan).T), []
        for term in self.terms:
            if term.levels:
                present, block = table[term.name].notna().to_numpy(), np.full((len(table), len(term.levels)), np.nan)
                block[present] = np.eye(len(term.levels))[codes_of(table[term.name][present], term.levels, "level")]
                blocks.append(block[:, min(len(term.levels) - 1, 1) :])
            else:
                blocks.append(next(numbers)[:, None])
        if len(infinite := np.flatnonzero(np.isinf(matrix := np.hstack(blocks)).any(axis=0))):
            raise InputError(f"{self.columns[infinite[0]]!r} has an infinite value. Make it missing.")
        return matrix


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def names_a_person(title: str) -> bool:
    return bool(_PERSON.fullmatch(title))


def names_an_identifier(title: str) -> bool:
    return bool(_PERSON.fullmatch(title) or _OTHER_ID.fullmatch(title))


def find_subject(table: pd.DataFrame, taken: Sequence[str]) -> str | None:
    """The column that names the person: one titled so, or else an identifier whose values repeat."""
    free = [name for name in table if name not in taken and table[name].nunique() > 2]
    found = [name for name in free if names_a_person(str(name))] or [
        name
        for name in free
        if _FEWEST_GROUPS <= table[name].nunique() <= 0.9 * table[name].count() and _identifies(table[name])
    ]
    if not found:
        return None
    name = min(found, key=lambda one: table[one].nunique())
    message = f"the table: {name!r} is an identifier, so it is no feature, and rows that share it stay in one fold."
    warnings.warn(message, InputWarning, stacklevel=4)
    return name


def choose(table: pd.DataFrame, named: Sequence[str] | None, taken: Sequence[str], trusted: Sequence[str]) -> list[str]:
    """The `named` features, checked; or by default every column that varies, apart from identifiers and free text."""
    if absent := [name for name in named or () if name not in table]:
        raise InputError(f"there is no column {absent[0]!r}. Name columns of the table.")
    if both := [name for name in named or () if name in taken]:
        raise InputError(f"{both[0]!r} is the outcome or an identifier, and cannot be a feature. Leave it out.")
    names = [name for name in dict.fromkeys(named or table) if name not in taken and table[name].nunique() > 1]
    if labels := [name for name in names if name not in trusted and _identifies(table[name])]:
        if named:
            raise InputError(f"{labels[0]!r} is an identifier or free text. Leave it out, or give --trust {labels[0]}.")
        message = f"the table: these are identifiers or free text, and no features: {', '.join(map(repr, labels[:8]))}."
        warnings.warn(message, InputWarning, stacklevel=4)
    if not (names := [name for name in names if name not in labels]):
        raise InputError("no feature is left that varies. Give columns of measurements.")
    return names


def _identifies(column: pd.Series) -> bool:
    values = column.dropna()
    if not is_number(column):
        return values.nunique() > min(MAX_LEVELS, len(values) / 2) or bool(_OTHER_ID.fullmatch(str(column.name)))
    if column.dtype.kind == "b" or (values % 1 != 0).any():
        return False
    counts = values.is_unique and (np.ptp(values) < 1.1 * len(values) or values.is_monotonic_increasing)
    return bool(counts or (names_an_identifier(str(column.name)) and values.nunique() > 2))


def refuse_copies(table: pd.DataFrame, names: Sequence[str], outcome: Outcome) -> None:
    """Refuse a feature whose values, or whose gaps, give the outcome away."""
    event = outcome.y > 0
    for name in names:
        column = table[name]
        present = column.notna().to_numpy()
        values = column[present].to_numpy(float) if is_number(column) else pd.factorize(column[present])[0]
        y, time, copy = outcome.y[present], outcome.time[present], False
        if outcome.task != "continuous" and event.any() and not event.all():
            copy = bool((present == event).all() or (present != event).all())
            cases, others = values[y > 0], values[y == 0]
            if 2 * min(len(cases) / event.sum(), len(others) / (~event).sum()) > 1:
                apart = cases.min() > others.max() or cases.max() < others.min()
                copy |= apart if is_number(column) else not np.isin(cases, others).any()
        if outcome.task != "binary" and len(values) >= 10:
            copy |= abs(spearman(values, time if outcome.task == "time" else y)) > 0.999
        if copy:
            raise InputError(
                f"the feature {name!r} gives the outcome away, as a copy of it would. Leave it out with --exclude, "
                f"or give --trust {name} if it was truly known beforehand."
            )
