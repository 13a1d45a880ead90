"""What is predicted: an event, a number, or the time to an event."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array, Mask
from positra.harmonize.design import label_of
from positra.stats.concordance import Ordering

Task = Literal["binary", "continuous", "time"]
_SPELLINGS = dict.fromkeys(["1", "yes", "y", "true", "t"], 1.0) | dict.fromkeys(["0", "no", "n", "false", "f"], 0.0)
_UNKNOWN = {"unknown", "unk", "?", "pending", "missing", "not known", "lost", "-"}
_FEW_VALUES = 5


@dataclass(frozen=True, eq=False)
class Outcome:
    """`y` is the number, or 1 for an event. `time` is that of the event or of censoring, and otherwise zero."""

    task: Task
    y: Array
    time: Array
    horizon: float = np.nan
    subject: Array | None = None

    def __getitem__(self, rows: Array) -> Outcome:
        return Outcome(self.task, self.y[rows], self.time[rows], self.horizon)

    def target(self) -> Array:
        """As an estimator takes it."""
        return np.column_stack([self.y, self.time]) if self.task == "time" else self.y

    def strata(self, subject: Array) -> Array:
        """For each subject: whether they have an event, or their third of the range."""
        mean = np.bincount(subject, self.y) / np.maximum(np.bincount(subject), 1)
        return mean.argsort(kind="stable").argsort() * 3 // len(mean) if self.task == "continuous" else (mean > 0) * 1

    @cached_property
    def status(self) -> tuple[Mask, Array]:
        """Who has the event (by the horizon), and the weights that make up for those censored before it."""
        if self.task != "time":
            return self.y > 0, np.ones(len(self.y))
        event, later = (self.y > 0) & (self.time <= self.horizon), self.time > self.horizon
        times, hazard = hazards(self.time, 1 - self.y, 1.0, before=self.y)
        followed = np.append(1, np.cumprod(1 - hazard))
        chance = followed[np.where(later, times.searchsorted(self.horizon, "right"), times.searchsorted(self.time))]
        return event, np.where(event | later, 1 / np.maximum(chance, 1e-12), 0)

    def class_sizes(self, subject: Array) -> tuple[int, int]:
        """How many subjects are known to have the event (by the horizon), and how many not to."""
        event, weight = self.status
        return len(set(subject[event & (weight > 0)])), len(set(subject[~event & (weight > 0)]))

    @cached_property
    def orderings(self) -> dict[str, Ordering]:
        """The measures of rank that apply, the main one first."""
        ones = np.ones(len(self.y))
        if self.task == "continuous":
            return {"concordance": Ordering(ones > 0, -self.y, ones, self.subject)}
        auroc = {"auroc": Ordering.of_labels(*self.status)._replace(subject=self.subject)}
        rank = 2.0 * np.unique(self.time, return_inverse=True)[1] + (self.y == 0)  # censoring comes after a tied event
        return (
            auroc if self.task == "binary" else {"concordance": Ordering(self.y > 0, rank, ones, self.subject)} | auroc
        )


def hazards(time: Array, event: Array, risk: Array | float, before: Array | float = 0.0) -> tuple[Array, Array]:
    """The distinct times of events, and the events at each over the summed `risk` of those still followed.

    Rows marked in `before` leave just before their time.
    """
    times, index = np.unique(time, return_inverse=True)
    events, ones = np.bincount(index, event), np.ones(len(time))
    at_risk = np.bincount(index, risk * ones)[::-1].cumsum()[::-1] - np.bincount(index, before * ones)
    return times[events > 0], events[events > 0] / at_risk[events > 0]


def read_outcome(
    column: pd.Series, *, time: pd.Series | None, event: Any, continuous: bool, horizon: float | None
) -> Outcome:
    """The outcome in columns without gaps. `event` names the label that counts, unless that is yes, true or 1."""
    words = column.map(_word)
    seen = sorted(set(words))
    if len(seen) < 2 and time is None:
        raise InputError(f"the outcome {column.name!r} has one class only, {seen[0]!r}. Give rows with and without it.")
    listing, numeric = ", ".join(map(repr, seen[:6])), column.dtype.kind in "iuf"
    if time is None and event is None and numeric and (continuous or len(seen) > _FEW_VALUES):
        return Outcome("continuous", column.to_numpy(float), np.zeros(len(column)))
    if event is not None and _word(event) not in seen:
        raise InputError(f"the outcome {column.name!r} is never {event!r}, only {listing}. Name one of these.")
    if continuous or (event is None and not set(seen) <= set(_SPELLINGS)):
        remedy = "Name the event with --event" + ", or give --continuous" * (numeric and time is None)
        raise InputError(f"the outcome {column.name!r} holds {listing}. {remedy}.")
    if unknown := [word for word in seen if word in _UNKNOWN and word != _word(event)]:
        raise InputError(
            f"the outcome {column.name!r} holds {unknown[0]!r}, which is not the absence of the event. "
            "Empty those cells."
        )
    if event is not None and set(seen) <= set(_SPELLINGS):
        y = (words.map(_SPELLINGS) == _SPELLINGS[_word(event)]).to_numpy(float)
    else:
        y = (words.map(_SPELLINGS) if event is None else words == _word(event)).to_numpy(float)
        if event is not None and len(seen) > 2:
            others = ", ".join(f"{word!r} ({count})" for word, count in words[y == 0].value_counts().head(8).items())
            warnings.warn(
                f"the table: in {column.name!r}, these count as no event: {others}.", InputWarning, stacklevel=4
            )
    if time is None:
        return Outcome("binary", y, np.zeros(len(y)))
    if time.dtype.kind not in "iuf" or not np.isfinite(time).all() or (time < 0).any():
        raise InputError(f"the time {time.name!r} must hold numbers of zero or more, all in one unit.")
    times = time.to_numpy(float)
    horizon = float(np.median(times[y > 0] if y.any() else times)) if horizon is None else horizon
    if not ((y > 0) & (times <= horizon)).any() or not (times > horizon).any():
        raise InputError(
            f"the horizon {horizon:g} needs events in {column.name!r} before it, and people followed past it. "
            f"{time.name!r} runs from {times.min():g} to {times.max():g}."
        )
    return Outcome("time", y, times, horizon)


def check_labels(external: pd.Series, training: pd.Series) -> None:
    """With a named event, a label that training never had would silently count as no event."""
    if new := sorted(set(external.map(_word)) - set(training.map(_word)) - set(_SPELLINGS)):
        raise InputError(
            f"its {external.name!r} holds {new[0]!r}, which the training table does not. Use the same labels."
        )


def _word(value: Any) -> str:
    return label_of(value).casefold()
