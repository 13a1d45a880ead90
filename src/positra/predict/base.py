"""What every model of outcome shares: scikit-learn's contract, imputation and scaling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.validation import check_is_fitted

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.predict.outcome import Outcome, Task, hazards
from positra.predict.splits import deal
from positra.stats.concordance import concordance


class Training(NamedTuple):
    """Standardized features, the outcome (standardized too, if it is a number), and each row's subject from 0."""

    z: Array
    outcome: Outcome
    subject: Array
    rng: np.random.Generator

    def folds(self, count: int) -> Array:
        """Which rows each inner fold trains on: folds by rows. There are no more folds than subjects in a class."""
        strata = self.outcome.strata(self.subject)
        most = np.bincount(strata).min() if self.outcome.task == "binary" else len(strata)
        count = max(min(count, most), 2)
        return deal(strata, count, self.rng)[self.subject] != np.arange(count)[:, None]


class OutcomeModel(BaseEstimator):
    """A scikit-learn estimator that standardizes its features, and gives a missing value the training mean.

    `task` is ``"binary"``, ``"continuous"``, or ``"time"``, for which ``y`` has the columns event and time. Any tuning
    happens inside `fit`, with the rows of one of the ``groups`` kept together.
    """

    tasks: ClassVar[tuple[str, ...]] = ("binary", "continuous", "time")
    task: Task
    random_state: int

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        self.fit_together([self], [(X, y, groups)])
        return self

    @classmethod
    def fit_together(cls, models: Sequence[Self], data: Sequence[tuple[Any, Any, Any]]) -> None:
        """Fit each model to its own ``(X, y, groups)``."""
        trainings = [model._prepare(*own) for model, own in zip(models, data, strict=True)]
        cls._fit_all(models, trainings)
        for model, (z, outcome, *_) in zip(models, trainings, strict=True):
            if model.task == "time":  # Breslow's baseline
                model.times_, steps = hazards(outcome.time, outcome.y, np.exp(model.score_standardized(z)))
                model.hazard_ = np.append(0, steps.cumsum())

    @classmethod
    def _fit_all(cls, models: Sequence[Self], trainings: Sequence[Training]) -> None:
        for model, training in zip(models, trainings, strict=True):
            model._fit(training)

    def together(self) -> int:
        """How many fits to hand to `fit_together` at a time."""
        return 4

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds, the predicted number, or the log relative hazard."""
        return self.score_standardized(self.standardize(X)) * self.target_[1] + self.target_[0]

    def expected(self, scores: Array, horizon: float = np.inf) -> Array:
        """From `decision_function` to the probability of the event (by `horizon`), or the number."""
        if self.task == "time":
            return -np.expm1(-self.hazard_[self.times_.searchsorted(horizon, "right")] * np.exp(np.minimum(scores, 50)))
        return expit(scores) if self.task == "binary" else scores

    def predict_proba(self, X: ArrayLike, horizon: float = np.inf) -> Array:
        if self.task == "continuous":
            raise InputError("a continuous outcome has no probability. Use predict.")
        risk = self.expected(self.decision_function(X), horizon)
        return np.column_stack([1 - risk, risk])

    def predict(self, X: ArrayLike) -> Array:
        """The more probable class, the number, or the log relative hazard."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int)] if self.task == "binary" else scores

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """AUROC, or the concordance for other outcomes."""
        scores, y = self.decision_function(X), np.asarray(y)
        outcome = self._outcome(y == self.classes_[1] if self.task == "binary" else y)
        return concordance(next(iter(outcome.orderings.values())), [(np.arange(len(y)), scores)]).value

    def standardize(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "mean_")
        x = _matrix(X)
        if x.shape[1] != len(self.mean_):
            raise InputError(f"X has {x.shape[1]} features, but the model was fitted to {len(self.mean_)}.")
        z = (x - self.mean_) / self.sd_
        z[np.isnan(z)] = 0
        return z

    def score_standardized(self, z: Array) -> Array:
        raise NotImplementedError

    def methods(self) -> str:
        """The model, as a phrase for a paper."""
        raise NotImplementedError

    def _fit(self, training: Training) -> None:
        raise NotImplementedError

    def _outcome(self, y: Array) -> Outcome:
        y = y.astype(float)
        if not np.isfinite(y).all() or y.shape[1:] != ((2,) if self.task == "time" else ()):
            raise InputError("y must be finite: one value a row, or the columns event and time for the task 'time'.")
        return Outcome(self.task, *(y.T.copy() if self.task == "time" else (y, np.zeros(len(y)))))

    def _prepare(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Training:
        if self.task not in self.tasks:
            raise InputError(
                f"{type(self).__name__} takes outcomes that are {' or '.join(self.tasks)}, not {self.task!r}."
            )
        x, y = _matrix(X), np.asarray(y)
        if len(x) != len(y):
            raise InputError(f"X has {len(x)} rows and y has {len(y)}. Give one outcome a row.")
        if self.task == "binary":
            self.classes_, y = np.unique(y, return_inverse=True)
            if len(self.classes_) != 2:
                raise InputError(f"y has {len(self.classes_)} classes. Give two, or another task.")
        outcome, present = self._outcome(y), ~np.isnan(x)
        count, filled = np.maximum(present.sum(axis=0), 1), np.where(present, x, 0)
        self.n_features_in_, self.mean_ = x.shape[1], filled.sum(axis=0) / count
        centred = (filled - self.mean_) * present
        sd = np.sqrt(np.einsum("nk,nk->k", centred, centred) / count)
        self.sd_ = np.where(sd > 1e-12 * np.abs(self.mean_), sd, np.inf)  # a constant counts for nothing
        self.target_ = np.array([outcome.y.mean(), outcome.y.std() or 1.0] if self.task == "continuous" else [0.0, 1.0])
        outcome = Outcome(self.task, (outcome.y - self.target_[0]) / self.target_[1], outcome.time)
        subject = np.arange(len(x)) if groups is None else np.unique(groups, return_inverse=True)[1]
        return Training(centred / self.sd_, outcome, subject, np.random.default_rng(self.random_state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        if self.task == "binary":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


class LinearModel(OutcomeModel):
    """`coef_` is per SD of each feature."""

    coef_: Array
    intercept_: float

    def score_standardized(self, z: Array) -> Array:
        return z @ self.coef_ + self.intercept_


def _matrix(X: ArrayLike) -> Array:
    x = np.asarray(X, float)
    if x.ndim != 2 or not x.size or np.isinf(x).any():
        raise InputError(f"X has shape {x.shape}, or an infinite value. Give rows by features, with NaN for a gap.")
    return x
