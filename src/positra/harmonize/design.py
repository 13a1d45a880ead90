"""From named columns to the matrices of a model, the same way for training and for new scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from positra.core.errors import InputError
from positra.core.typing import Array

MAX_BATCHES = 500
MAX_LEVELS = 100
_KNOTS = 10


class Layout(NamedTuple):
    """For each scan: its batch's number, its covariates as columns, and its subject's number if that is modelled."""

    batch: Array
    x: Array
    subject: Array | None = None


@dataclass(frozen=True)
class Term:
    """A covariate: its `levels`, or its mean and SD and, if it is smooth, the `knots` in SDs from the mean."""

    name: str
    levels: list[str] = field(default_factory=list)
    mean: float = 0.0
    sd: float = 1.0
    knots: list[float] = field(default_factory=list)

    @classmethod
    def learn(cls, scans: pd.DataFrame, name: str, *, categorical: bool, smooth: bool) -> Term:
        column = _column(scans, name)
        numeric = not categorical and column.dtype.kind in "biuf"
        levels = [] if numeric else levels_of(column)
        if (column.nunique() if numeric else len(levels)) < 2:
            raise InputError(f"the covariate {name!r} is the same in every scan. Leave it out.")
        if smooth and (not numeric or column.nunique() < 4):
            raise InputError(f"{name!r} is not a number with four or more values, so it cannot be a smooth term.")
        if len(levels) > MAX_LEVELS:
            raise InputError(f"the covariate {name!r} has {len(levels)} levels, over the limit of {MAX_LEVELS}.")
        if not numeric:
            return cls(name, levels)
        values = column.to_numpy(float)
        mean, sd, distinct = values.mean(), values.std(), np.unique(values)
        knots = np.quantile(distinct, np.linspace(0, 1, min(_KNOTS, len(distinct)))) if smooth else np.empty(0)
        return cls(name, [], float(mean), float(sd), ((knots - mean) / sd).tolist())

    def columns(self, scans: pd.DataFrame) -> Array:
        column = _column(scans, self.name)
        if self.levels:
            return np.eye(len(self.levels))[codes_of(column, self.levels, "level"), 1:]
        if column.dtype.kind not in "biuf":
            raise InputError(f"{self.name!r} held numbers in training, but holds {column.iloc[0]!r}. Code it the same.")
        return (column.to_numpy(float)[:, None] - self.mean) / self.sd

    def bends(self, scans: pd.DataFrame) -> Array:
        """A natural cubic spline without its line, whose integrated squared curvature is the sum of squares of its
        coefficients. It goes on straight beyond the outer knots."""
        knots = np.array(self.knots)
        free = np.linalg.qr(np.vander(knots, 2), mode="complete").Q[:, 2:]
        penalty = np.linalg.cholesky(free.T @ np.abs(knots - knots[:, None]) ** 3 @ free)
        return np.abs(self.columns(scans) - knots) ** 3 @ np.linalg.solve(penalty, free.T).T


@dataclass(frozen=True)
class Design:
    """The names and codes that a harmonizer learned. Labels match whatever their letter case."""

    batch: str
    batches: list[str]
    terms: list[Term]
    subject: str | None = None

    @classmethod
    def learn(
        cls,
        scans: pd.DataFrame,
        batch: str,
        covariates: Sequence[str],
        *,
        categorical: Sequence[str] = (),
        smooth: Sequence[str] = (),
        subject: str | None = None,
    ) -> Design:
        batches = levels_of(_column(scans, batch))
        if not 2 <= len(batches) <= MAX_BATCHES:
            cause = f"only {batches[0]!r}" if len(batches) == 1 else f"{len(batches)} values"
            raise InputError(f"the column {batch!r} holds {cause}. Give from 2 to {MAX_BATCHES} batches.")
        names = dict.fromkeys([*covariates, *categorical, *smooth])
        terms = [Term.learn(scans, name, categorical=name in categorical, smooth=name in smooth) for name in names]
        design = cls(batch, batches, terms, subject)
        design._check(scans)
        return design

    @property
    def columns(self) -> list[str]:
        """Every column that the model reads, apart from the features."""
        return [self.batch, *(term.name for term in self.terms), *filter(None, [self.subject])]

    @property
    def n_bends(self) -> int:
        """How many of the last columns of `Layout.x` are penalized."""
        return sum(len(term.knots) - 2 for term in self.terms if term.knots)

    def position(self, batch: Any) -> int:
        return int(codes_of(pd.Series([batch], name=self.batch), self.batches, "batch")[0])

    def layout(self, scans: pd.DataFrame) -> Layout:
        blocks = [term.columns(scans) for term in self.terms] + [t.bends(scans) for t in self.terms if t.knots]
        subject = None if self.subject is None else pd.factorize(_column(scans, self.subject))[0]
        batch = codes_of(_column(scans, self.batch), self.batches, "batch")
        return Layout(batch, np.hstack([np.empty((len(scans), 0)), *blocks]), subject)

    def _check(self, scans: pd.DataFrame) -> None:
        batch = codes_of(_column(scans, self.batch), self.batches, "batch")
        if lone := [self.batches[i] for i in np.flatnonzero(np.bincount(batch) == 1)]:
            raise InputError(
                f"{_listing(lone)} in the column {self.batch!r} {'has' if len(lone) == 1 else 'each have'} one scan, "
                "so the effect of the batch cannot be told from that of the person. Remove or merge such batches."
            )
        indicators = model = np.eye(len(self.batches))[batch]
        for i, term in enumerate(self.terms):
            columns = term.columns(scans)
            if not independent(model := np.hstack([model, columns])):
                earlier = [other.name for other in self.terms[:i]] * independent(np.hstack([indicators, columns]))
                raise InputError(
                    f"the covariate {term.name!r} is confounded with the batch {self.batch!r}"
                    f"{' and ' + _listing(earlier) if earlier else ''}: their effects cannot be told apart. "
                    "Leave it out, or add scans in which they differ."
                )
        if len(model) < model.shape[1] + 2:
            raise InputError(f"{len(model)} scans are too few for {model.shape[1]} effects. Use fewer covariates.")


def independent(columns: Array) -> bool:
    """Whether no column follows from the others."""
    spectrum = np.linalg.eigvalsh(columns.T @ columns)
    return bool(spectrum[0] > 1e-10 * spectrum[-1])


def _column(scans: pd.DataFrame, name: str) -> pd.Series:
    if name not in scans.columns:
        raise InputError(f"the column {name!r} is missing. Give it for every scan.")
    column = scans[name].infer_objects()
    gaps = ~np.isfinite(column.to_numpy(float, na_value=np.nan)) if column.dtype.kind in "if" else column.isna()
    if gaps.any():
        raise InputError(f"{name!r} is missing in {gaps.sum()} of {len(gaps)} scans. Fill it in, or remove them.")
    return column


def label_of(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def levels_of(column: pd.Series) -> list[str]:
    spellings = {label.casefold(): label for label in map(label_of, column.unique().tolist()[::-1])}
    return [spellings[key] for key in sorted(spellings)]


def codes_of(column: pd.Series, levels: list[str], kind: str) -> Array:
    codes, values = pd.factorize(column)
    known, found = {level.casefold(): i for i, level in enumerate(levels)}, [label_of(x) for x in values.tolist()]
    if unseen := [label for label in found if label.casefold() not in known]:
        raise InputError(
            f"the {kind} {_listing(unseen)} of {column.name!r} was not among the training scans, which had "
            f"{_listing(levels)}. Check the spelling, or fit again with such scans."
        )
    return np.array([known[label.casefold()] for label in found], np.intp)[codes]


def _listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + f" and {len(names) - 8} more" * (len(names) > 8)
