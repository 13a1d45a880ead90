"""Support vector machines."""

from itertools import product
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.predict.base import OutcomeModel, Training
from positra.predict.metrics import logistic_line
from positra.predict.outcome import Task
from positra.stats.concordance import concordance

MAX_ROWS = 5000
_COSTS = 0.3, 3.0, 30.0
_SHAPES = {"rbf": (0.1, 1.0), "poly": (2.0, 3.0)}  # the width's inverse, over the number of features; the degree


class KernelModel(OutcomeModel):
    """A support vector machine (Cortes and Vapnik 1995), tuned by 3-fold cross-validation within the training data.

    Probabilities come from a logistic curve through the held-out margins of that search.

    Parameters
    ----------
    task : {"binary", "continuous"}
    kernel : {"rbf", "poly"}

    Notes
    -----
    The fitted model holds its support vectors, which are the standardized features of some training rows.
    """

    tasks: ClassVar[tuple[str, ...]] = ("binary", "continuous")

    def __init__(self, task: Task = "binary", *, kernel: Literal["rbf", "poly"] = "rbf", random_state: int = 0) -> None:
        self.task, self.kernel, self.random_state = task, kernel, random_state

    def methods(self) -> str:
        kernel = "Gaussian" if self.kernel == "rbf" else "polynomial"
        return (
            f"a support vector machine with a {kernel} kernel (Cortes and Vapnik 1995), tuned by inner cross-validation"
        )

    def score_standardized(self, z: Array) -> Array:
        return self._gram(z, self.vectors_, self.shape_) @ self.weights_ + self.intercept_

    def _gram(self, a: Array, b: Array, shape: float) -> Array:
        products = a @ b.T / a.shape[1]
        if self.kernel == "poly":
            return (1 + products) ** int(shape)
        return np.exp(shape * (2 * products - (a**2).mean(axis=1)[:, None] - (b**2).mean(axis=1)))

    def _solve(self, gram: Array, y: Array, cost: float) -> tuple[Array, Array, float]:
        options: dict[str, Any] = {"kernel": "precomputed", "C": cost}
        with config_context(assume_finite=True, skip_parameter_validation=True):
            machine = (SVC(class_weight="balanced", **options) if self.task == "binary" else SVR(**options)).fit(
                gram, y
            )
        return machine.support_, machine.dual_coef_[0], float(machine.intercept_[0])

    def _fit(self, training: Training) -> None:
        z, outcome = training.z, training.outcome
        if self.kernel not in _SHAPES or len(z) > MAX_ROWS:
            raise InputError(f"a support vector machine takes the kernel 'rbf' or 'poly', and up to {MAX_ROWS:,} rows.")
        folds = [(np.flatnonzero(fold), np.flatnonzero(~fold)) for fold in training.folds(3) if np.ptp(outcome.y[fold])]
        grams, ordering, best = (
            {s: self._gram(z, z, s) for s in _SHAPES[self.kernel]},
            next(iter(outcome.orderings.values())),
            -np.inf,
        )
        self.shape_, self.cost_, margins = _SHAPES[self.kernel][0], _COSTS[0], np.zeros(len(z))
        for shape, cost in product(grams, _COSTS):
            held_out = np.zeros(len(z))
            for train, test in folds:
                support, weights, intercept = self._solve(grams[shape][np.ix_(train, train)], outcome.y[train], cost)
                held_out[test] = grams[shape][np.ix_(test, train[support])] @ weights + intercept
            if self.task == "binary":
                merit = concordance(ordering, [(test, held_out[test]) for _, test in folds]).value
            else:
                merit = -float(np.mean((held_out - outcome.y) ** 2))
            if merit > best:
                best, self.shape_, self.cost_, margins = merit, shape, cost, held_out
        support, weights, intercept = self._solve(grams[self.shape_], outcome.y, self.cost_)
        offset, slope = self._platt(margins, outcome.y) if self.task == "binary" else (0.0, 1.0)
        self.vectors_, self.weights_, self.intercept_ = z[support], slope * weights, slope * intercept + offset

    @staticmethod
    def _platt(margins: Array, y: Array) -> tuple[float, float]:
        """A slope that is not positive would reverse the machine's ranking, so it becomes a small one."""
        events, others = y.sum(), len(y) - y.sum()
        softened = np.where(y > 0, (events + 1) / (events + 2), 1 / (others + 2))
        offset, slope = logistic_line(margins, softened, np.ones(len(y)))
        return (offset, slope) if slope > 0.01 else (float(np.log(events / others)), 0.01)
