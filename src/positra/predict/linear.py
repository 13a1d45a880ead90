"""Linear models of outcome: logistic, least squares or Cox's, by the task."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from positra.core.errors import InputError
from positra.predict import likelihood
from positra.predict.base import LinearModel, Training
from positra.predict.outcome import Task

_REGRESSIONS = {"binary": "logistic regression", "continuous": "linear regression", "time": "Cox regression"}
_SHARES = np.geomspace(1.001, 0.002, 40)
_MOST_LEFT_OUT = 100


class ElasticNetModel(LinearModel):
    """The elastic net (Zou and Hastie 2005), tuned by 5-fold cross-validation within the training data.

    Parameters
    ----------
    task : {"binary", "continuous", "time"}
    l1_ratios : sequence of float
        The shares of the lasso penalty to choose among.
    penalty : float, optional
        A fixed penalty on the mean negative log likelihood, with the first ratio.

    Attributes
    ----------
    coef_ : ndarray, shape (n_features,)
        Per SD of each feature.
    """

    def __init__(
        self,
        task: Task = "binary",
        *,
        l1_ratios: Sequence[float] = (0.95, 0.3),
        penalty: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.task, self.l1_ratios, self.penalty, self.random_state = task, l1_ratios, penalty, random_state

    def methods(self) -> str:
        return f"elastic-net {_REGRESSIONS[self.task]} (Zou and Hastie 2005), tuned by inner cross-validation"

    def _fit(self, training: Training) -> None:
        if not len(self.l1_ratios) or not all(0 < ratio <= 1 for ratio in self.l1_ratios):
            raise InputError(f"l1_ratios is {self.l1_ratios}. Give shares above 0 and up to 1.")
        weights = np.vstack([np.ones(len(training.z)), training.folds(5)])
        problem, weights = likelihood.arrange(training.z, training.outcome, weights)
        self.l1_ratio_, penalties, least = float(self.l1_ratios[0]), np.array([self.penalty], float), np.inf
        for ratio in map(float, self.l1_ratios if self.penalty is None else ()):
            path, losses = likelihood.penalty_path(problem, weights[0], weights[1:], ratio, _SHARES)
            if losses.min() < least:
                self.l1_ratio_, penalties, least = ratio, path[: losses.argmin() + 1], losses.min()
        beta = likelihood.elastic_net(problem, weights[0], self.l1_ratio_, penalties)
        self.penalty_, self.coef_ = float(penalties[-1]), beta[:-1]
        self.intercept_ = float(beta[-1]) * (self.task != "time")


class MultiMetricModel(LinearModel):
    """A regression on a few features (El Naqa 2014): resampling picks how many, and then which.

    Forward selection is run for each order, and `criterion` picks the order. It is then run on bootstrap samples, and
    the set that it finds most often is fitted.

    Parameters
    ----------
    task : {"binary", "continuous", "time"}
    criterion : {"loo", "aic", "bic"}
        ``"loo"`` is the loss of subjects left out one at a time (in 100 groups, if there are more), with the
        selection made again for each.
    max_order : int
        Also at most one feature for every four events.

    Attributes
    ----------
    criterion_ : ndarray
        For the orders from 1; lower is better.
    frequency_ : ndarray, shape (n_features,)
        The share of bootstrap samples that chose each feature.
    """

    def __init__(
        self,
        task: Task = "binary",
        *,
        criterion: Literal["loo", "aic", "bic"] = "loo",
        max_order: int = 6,
        bootstraps: int = 100,
        random_state: int = 0,
    ) -> None:
        self.task, self.criterion, self.max_order = task, criterion, max_order
        self.bootstraps, self.random_state = bootstraps, random_state

    def methods(self) -> str:
        by = "leave-one-out" if self.criterion == "loo" else self.criterion.upper()
        return (
            f"multi-metric {_REGRESSIONS[self.task]} (El Naqa 2014), with its order chosen by {by} and its variables "
            f"by their frequency in {self.bootstraps} bootstrap samples"
        )

    def _fit(self, training: Training) -> None:
        if self.criterion not in ("loo", "aic", "bic") or min(self.max_order, self.bootstraps) < 1:
            raise InputError("give the criterion 'loo', 'aic' or 'bic', and an order and bootstraps of 1 or more.")
        z, outcome, subject, rng = training
        people, strata = subject.max() + 1, outcome.strata(subject)
        events = {"binary": np.bincount(strata).min(), "continuous": people, "time": strata.sum()}[self.task]
        most = int(np.clip(events // 4, 1, min(self.max_order, z.shape[1])))
        drawn = rng.multinomial(people, np.full(people, 1 / people), self.bootstraps)[:, subject]
        groups = min(people, _MOST_LEFT_OUT)
        left_out = (rng.permutation(people) % groups)[subject] != np.arange(groups)[:, None]
        problem, weights = likelihood.arrange(z, outcome, np.vstack([np.ones(len(z)), drawn, left_out]))
        everyone, drawn, left_out = weights[0], weights[1 : 1 + self.bootstraps], weights[1 + self.bootstraps :]

        loo = self.criterion == "loo"
        self.criterion_ = 2 * likelihood.forward(problem, everyone, left_out if loo else weights[:1], most, loo)[1].sum(
            axis=0
        )
        if not loo:
            fit = len(z) * np.log(self.criterion_ / len(z) + 1e-12) if self.task == "continuous" else self.criterion_
            size = max(outcome.y.sum(), 2) if self.task == "time" else len(z)
            self.criterion_ = fit + np.arange(1, most + 1) * (2 if self.criterion == "aic" else np.log(size))
        self.order_ = int(self.criterion_.argmin()) + 1
        sets = np.sort(likelihood.forward(problem, everyone, drawn, self.order_, False)[0])
        self.frequency_ = np.bincount(sets.ravel(), minlength=z.shape[1]) / self.bootstraps
        counts = Counter(map(tuple, sets.tolist()))
        chosen = np.array(max(counts, key=lambda one: (counts[one], self.frequency_[list(one)].sum())))
        beta, self.coef_ = np.zeros(self.order_ + 1), np.zeros(z.shape[1])
        likelihood.newton(problem, everyone, chosen, beta, np.empty(len(everyone)))
        self.coef_[chosen], self.intercept_ = beta[1:], float(beta[0]) * (self.task != "time")
