"""A fitted model with all that it needs to go from a table to predictions."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from positra.core.errors import blame
from positra.core.typing import Array
from positra.harmonize.base import Harmonizer
from positra.predict.base import OutcomeModel
from positra.predict.features import Coding
from positra.predict.known import KnownValues
from positra.predict.outcome import Outcome
from positra.predict.scale import Scale


class Rows(NamedTuple):
    """Coded features, the columns that a harmonizer reads, the outcome, and each row's subject from 0."""

    x: Array
    scans: pd.DataFrame | None
    outcome: Outcome
    subject: Array


@dataclass(frozen=True, eq=False)
class Recipe:
    """An unfitted model, its features, and the harmonizer of those at the positions `harmonized`."""

    model: OutcomeModel
    coding: Coding
    harmonizer: Harmonizer | None = None
    harmonized: Sequence[int] = ()

    def fit(self, data: Rows, subsets: Sequence[Array]) -> list[Recipe]:
        """A fitted copy for each set of rows. Nothing in one has seen any other row."""
        fitted, trainings = [], []
        for rows in subsets:
            one = Recipe(copy(self.model), self.coding, copy(self.harmonizer), self.harmonized)
            if len(np.unique(rows)) < len(data.x):  # its own seed, so that the estimate does not rest on one start
                one.model.random_state = crc32(rows.astype(np.int64).tobytes(), self.model.random_state)
            if one.harmonizer is not None and data.scans is not None:
                with blame("harmonizing within a fold"):
                    one.harmonizer.fit(data.x[rows][:, self.harmonized], scans=data.scans.iloc[rows])
            fitted.append(one)
            trainings.append((one.inputs(data.x, data.scans, rows), data.outcome[rows].target(), data.subject[rows]))
        self.model.fit_together([one.model for one in fitted], trainings)
        return fitted

    def inputs(self, x: Array, scans: pd.DataFrame | None, rows: Array) -> Array:
        """What the model sees of these rows."""
        x = x[rows]
        if self.harmonizer is not None and scans is not None:
            x[:, self.harmonized] = self.harmonizer.transform(x[:, self.harmonized], scans=scans.iloc[rows])
        return x


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model trained on all of a table.

    Attributes
    ----------
    outcome : str
    threshold : float
        A risk above it is a predicted event.
    horizon : float
        For a time to an event, when the risk is for.
    scale : Scale
        The scale of its amyloid features, if it has any.
    known : KnownValues
    """

    recipe: Recipe
    outcome: str
    threshold: float
    horizon: float
    scale: Scale
    known: KnownValues

    @property
    def model(self) -> OutcomeModel:
        return self.recipe.model

    @property
    def features(self) -> list[str]:
        return self.recipe.coding.names

    def scores(self, table: pd.DataFrame) -> Array:
        """The model's `decision_function`. Columns match by name, and amyloid values are put on the model's scale."""
        return self._scores(self._prepared(table))

    def _scores(self, table: pd.DataFrame) -> Array:
        x = self.recipe.coding.matrix(table)
        self.known.check(table)
        return self.model.decision_function(self.recipe.inputs(x, table, np.arange(len(table))))

    def _prepared(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.known.recoded(self.scale.convert(table))

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """For each row: ``predicted``, or ``risk`` and ``above_threshold``; and its ``missing_features``.

        A row with no feature at all gets no prediction.
        """
        scores = self._scores(table := self._prepared(table))
        gaps = table[self.features].isna().sum(axis=1)
        expected = pd.Series(self.model.expected(scores, self.horizon), table.index).mask(gaps == len(self.features))
        if self.model.task == "continuous":
            return pd.DataFrame({"predicted": expected, "missing_features": gaps})
        above = (expected > self.threshold).astype("Int64").mask(expected.isna())
        return pd.DataFrame({"risk": expected, "above_threshold": above, "missing_features": gaps})
