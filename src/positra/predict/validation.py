"""Held-out predictions, their measures, and intervals that include the variance of refitting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from positra.core.chunks import run_chunks
from positra.core.typing import Array
from positra.harmonize.design import MAX_BATCHES
from positra.predict import metrics, splits
from positra.predict.base import LinearModel
from positra.predict.outcome import Outcome
from positra.predict.predictor import Recipe, Rows
from positra.predict.splits import Split
from positra.stats.concordance import Concordance, concordance, delong_variance, typical_variance

Scheme = Literal["k-fold", "loo", "bootstrap"]
HALVINGS, BOOTSTRAPS, INNER_FOLDS = 16, 200, 5


class Tested(NamedTuple):
    """One fit's view of its test rows. `ranking` is `expected` without the part that is the training set's own mean."""

    split: Split
    score: Array
    expected: Array
    ranking: Array
    threshold: float
    selected: Array | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """The splits that all models of a study share: those of the estimate, and those within halves of the subjects."""

    scheme: Scheme
    main: list[Split]
    halves: list[list[Split]]
    strata: Array
    threshold: float
    specificity: float | None
    seed: int

    @classmethod
    def draw(
        cls,
        data: Rows,
        strata: Array,
        scheme: Scheme,
        folds: int,
        repeats: int,
        threshold: float,
        specificity: float | None,
        seed: int,
    ) -> Plan:
        rng, subject, classes = np.random.default_rng(seed), data.subject, data.outcome.strata(data.subject)
        if scheme == "k-fold":
            # Spreading out a number or a time would keep the pairs that are hardest to rank out of the same fold.
            even = strata if data.outcome.task == "binary" else strata % MAX_BATCHES
            main = [split for repeat in range(repeats) for split in splits.k_fold(subject, even, folds, rng, repeat)]
        elif scheme == "loo":
            main = splits.leave_one_out(subject, classes > 0 if data.outcome.task == "binary" else None, rng)
        else:
            main = splits.bootstrap(subject, strata, BOOTSTRAPS, rng)
        rarest = {"binary": np.bincount(classes).min(), "time": classes.sum()}.get(data.outcome.task, len(strata) // 2)
        count = int(np.clip(rarest // 2, 2, INNER_FOLDS))
        halves = [
            splits.k_fold(subject, strata, count, rng, within=rows) for rows in halve(subject, strata, HALVINGS, rng)
        ]
        return cls(scheme, main, halves, strata, threshold, specificity, seed)

    def test(self, recipe: Recipe, data: Rows, wanted: Sequence[Split], step: str = "Validating") -> list[Tested]:
        def work(chunk: slice) -> list[Tested]:
            fitted = recipe.fit(data, [split.train for split in wanted[chunk]])
            return [
                view(one, data, split, self.threshold_of(recipe, data, split.train))
                for one, split in zip(fitted, wanted[chunk], strict=True)
            ]

        return [one for part in run_chunks(work, len(wanted), size=recipe.model.together(), step=step) for one in part]

    def threshold_of(self, recipe: Recipe, data: Rows, rows: Array) -> float:
        """For a wanted specificity, from predictions that are held out within the training rows."""
        if self.specificity is None or data.outcome.task == "continuous":
            return self.threshold
        inner = splits.k_fold(data.subject, self.strata, INNER_FOLDS, np.random.default_rng(self.seed), within=rows)
        fitted = recipe.fit(data, [split.train for split in inner])
        risk = np.concatenate([view(one, data, split, 0).expected for one, split in zip(fitted, inner, strict=True)])
        status = data.outcome[np.concatenate([split.test for split in inner])].status
        return metrics.threshold_for(self.specificity, *status, risk)


def halve(subject: Array, strata: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """The rows of one half of the subjects, of the other, and of both again; `count` times over."""
    sides = (splits.deal(strata, 2, rng)[subject] for _ in range(count))
    return [np.flatnonzero(side == k) for side in sides for k in (0, 1, 0, 1)]


def view(fitted: Recipe, data: Rows, split: Split, threshold: float) -> Tested:
    model, outcome = fitted.model, data.outcome
    score = model.decision_function(fitted.inputs(data.x, data.scans, split.test))
    ranking = expected = model.expected(score, outcome.horizon)
    # Holding out an event lowers the training mean, which would count against the model once folds are pooled.
    own, overall = outcome.y[split.train].mean(), outcome.y.mean()
    if outcome.task == "binary":
        ranking = expit(np.round(score - logit(own), 5) + logit(overall))
    elif outcome.task == "continuous":
        ranking = np.round((score - own) / outcome.y.std(), 7) * outcome.y.std() + overall
    return Tested(
        split, score, expected, ranking, threshold, model.coef_ != 0 if isinstance(model, LinearModel) else None
    )


def ranks(outcome: Outcome, tested: Sequence[Tested]) -> dict[str, Concordance]:
    blocks = [(one.split.test, one.score) for one in tested if one.split.ranked]
    return {name: concordance(ordering, blocks) for name, ordering in outcome.orderings.items()}


def pooled(tested: Sequence[Tested]) -> list[tuple[Array, ...]]:
    """For each repeat: its rows, their `expected` and `ranking`, and whether each is above its threshold."""
    repeats: dict[int, list[tuple[Array, ...]]] = {}
    for one in (one for one in tested if one.split.repeat >= 0):
        repeats.setdefault(one.split.repeat, []).append(
            (one.split.test, one.expected, one.ranking, one.expected > one.threshold)
        )
    return [tuple(map(np.concatenate, zip(*parts, strict=True))) for parts in repeats.values()]


def measure(outcome: Outcome, tested: Sequence[Tested]) -> dict[str, float]:
    """Ranks count within each fit; the other measures pool a repeat's folds, and are averaged over repeats."""
    each = [
        metrics.of_numbers(outcome.y[rows], expected, ranking)
        if outcome.task == "continuous"
        else metrics.of_risks(outcome.status[0][rows], outcome.status[1][rows], expected, ranking, called)
        for rows, expected, ranking, called in pooled(tested)
    ]
    means = np.ma.masked_invalid([list(one.values()) for one in each]).mean(axis=0).filled(np.nan)
    return {name: found.value for name, found in ranks(outcome, tested).items()} | dict(
        zip(each[0], means.tolist(), strict=True)
    )


@dataclass(frozen=True, eq=False)
class Validation:
    """A model's measures, the same in each half of the subjects, and the predictions that they came from."""

    values: pd.Series
    halves: pd.DataFrame
    ranks: dict[str, Concordance]
    tested: list[Tested]
    outcome: Outcome
    subject: Array

    @classmethod
    def of(cls, data: Rows, tested: list[Tested], halves: Sequence[Sequence[Tested]]) -> Validation:
        outcome, table = data.outcome, pd.DataFrame([measure(data.outcome, half) for half in halves])
        return cls(pd.Series(measure(outcome, tested)), table, ranks(outcome, tested), tested, outcome, data.subject)

    @property
    def main(self) -> str:
        return next(iter(self.ranks))

    @property
    def repeats(self) -> int:
        """How many sets of folds the estimate is worth. Leaving one out draws none, so it counts as ten."""
        count = len({one.split.repeat for one in self.tested})
        return 10 if any(not one.split.ranked for one in self.tested) else min(count, 20)

    def table(self) -> pd.DataFrame:
        """Each measure with its 95% limits."""
        variance = half_variance(self.halves, self.repeats)
        fewest = np.bincount(self.outcome.strata(self.subject), minlength=2).min()
        for name, (_, influence) in self.ranks.items():
            variance[name] = np.fmax(variance[name], self.fixed_variance(name, influence))
        if "auroc" in self.ranks and len(self.tested) > 1:  # fits that select nothing tie everyone, and so seem steady
            cases, controls = self.outcome.class_sizes(self.subject)
            variance["auroc"] = np.fmax(variance["auroc"], typical_variance(self.values["auroc"], cases, controls))
        sizes = len(self.halves) // 4, fewest, self.subject.max() + 1
        rows = [(name, value, *_limits(name, value, variance[name], *sizes)) for name, value in self.values.items()]
        return pd.DataFrame(rows, columns=["measure", "value", "lower", "upper"])

    def fixed_variance(self, name: str, influence: Array) -> float:
        """DeLong's, which takes the fitted models as given."""
        return delong_variance(influence, self.outcome.orderings[name].case, self.subject)


def half_variance(halves: Any, repeats: int) -> Any:
    """From the measures of `halve`'s halves. Two disjoint ones are independent, refitting and all.

    Each has twice the variance of the whole. The part that two validations of one half do not share comes from the
    choice of folds, and shrinks with the `repeats` of the estimate.
    """
    gaps = halves.diff().iloc[1::2]
    first, second = (gaps.iloc[i::2].reset_index(drop=True) for i in (0, 1))
    whole = (gaps**2).mean() / 4
    shared = np.fmax((first * second).mean() / 4, 0)
    return shared + (whole - shared) / repeats


def cross_validate(recipe: Recipe, data: Rows, plan: Plan, fitted: Recipe) -> Validation:
    """`fitted` is the model of all rows, whose apparent measures the 0.632+ bootstrap needs."""
    tested = iter(plan.test(recipe, data, [*plan.main, *(split for half in plan.halves for split in half)]))
    found = Validation.of(
        data, [next(tested) for _ in plan.main], [[next(tested) for _ in half] for half in plan.halves]
    )
    if plan.scheme == "bootstrap":
        rows, rng = np.arange(len(data.x)), np.random.default_rng(plan.seed)
        apparent = view(fitted, data, Split(rows, rows), plan.threshold_of(recipe, data, rows))
        shuffled = [apparent._replace(split=Split(rows, rng.permutation(rows), repeat)) for repeat in range(50)]
        chance = pd.Series(measure(data.outcome, shuffled) | dict.fromkeys(found.ranks, 0.5))
        found.values.update(
            plus_632(pd.Series(measure(data.outcome, [apparent])), found.values, chance).filter(
                regex="^(?!calibration)"
            )
        )
    return found


def plus_632(apparent: pd.Series, held_out: pd.Series, chance: pd.Series) -> pd.Series:
    """The more a model overfits, the less its apparent value counts (Efron and Tibshirani 1997).

    One that does worse than chance keeps its held-out value, so that noise is not lifted above chance.
    """
    overfit = ((apparent - held_out) / (apparent - chance)).clip(0, 1).fillna(0)
    weight = 0.632 / (1 - 0.368 * overfit)
    return (1 - weight) * apparent + weight * held_out


def _limits(name: str, value: float, variance: float, freedom: int, fewest: int, people: int) -> tuple[float, float]:
    """A share gets Wilson's interval for the sample size that has this variance, and so stays within 0 and 1."""
    t = stdtrit(freedom, 0.975)
    if name not in metrics.SHARES:
        low, high = np.clip(value + np.array([-t, t]) * np.sqrt(variance), *metrics.RANGES.get(name, (-np.inf, np.inf)))
        return low, high
    n = value * (1 - value) / variance if variance > 0 and 0 < value < 1 else max(fewest, 1)
    n = min(n, people) if name in ("sensitivity", "specificity", "ppv", "npv") else n
    centre, margin = (value + t**2 / (2 * n)), t * np.sqrt(value * (1 - value) / n + t**2 / (4 * n**2))
    return max((centre - margin) / (1 + t**2 / n), 0), min((centre + margin) / (1 + t**2 / n), 1)
