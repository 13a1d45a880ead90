"""What generates a trial's data: a mixed model for each tracer and region, and the people who enrol."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from positra.core.errors import InputError, InputWarning, blame
from positra.core.typing import Array
from positra.harmonize.candidates import two_tracers
from positra.stats.mixed import fit_random_intercept
from positra.uptake.regions import SUMMARY, region_of

FIXED = ("intercept", "age", "time", "sex", "apoe")
SPREADS = ("subject_sd", "residual_sd")
SHARED = ("subject_loading", "residual_loading")
_SAME_VISIT_YEARS = 0.25
_TRAINING_PEOPLE = 400


class People(NamedTuple):
    """For each scan: its person's number, its place among their scans, and the columns of `FIXED`."""

    subject: Array
    visit: Array
    x: Array

    def table(self, tracers: Sequence[str]) -> pd.DataFrame:
        """The columns that harmonizers read."""
        _, baseline, time, sex, apoe = self.x.T
        columns = {"subject": self.subject, "tracer": tracers, "day": time * 365.25, "age": baseline + time}
        return pd.DataFrame(columns | {"sex": sex, "apoe": apoe})


@dataclass(frozen=True, eq=False)
class Enrolment:
    """Pools to draw from: people (age at baseline, sex, APOE), their numbers of scans, and the years between scans."""

    people: Array
    scans: Array
    gaps_years: Array

    @classmethod
    def typical(cls) -> Enrolment:
        """Age 69.4 (SD 9.2) and 2 to 6 scans, 3.35 (SD 1.46) years apart; half women, and half carriers."""
        rng, count = np.random.default_rng(0), 4000
        people = np.column_stack([rng.normal(69.4, 9.2, count), rng.integers(0, 2, (count, 2))])
        return cls(people, np.arange(2, 7), rng.gamma((3.35 / 1.46) ** 2, 1.46**2 / 3.35, count))

    def draw(self, count: int, rng: np.random.Generator, visits_years: Sequence[float] | None = None) -> People:
        scans = rng.choice(self.scans, count) if visits_years is None else np.full(count, len(visits_years))
        subject, first = np.repeat(np.arange(count), scans), np.repeat(scans.cumsum() - scans, scans)
        visit = np.arange(len(subject)) - first
        if visits_years is None:
            elapsed = rng.choice(self.gaps_years, len(subject)).cumsum()
            time = elapsed - elapsed[first]
        else:
            time = np.asarray(visits_years, float)[visit]
        age, sex, apoe = rng.choice(self.people, count)[subject].T
        return People(subject, visit, np.column_stack([np.ones(len(subject)), age, time, sex, apoe]))


@dataclass(frozen=True, eq=False)
class TrialModel:
    """``SUVR ~ age at baseline + time + sex + APOE + (1 | subject)``, for two tracers and each region.

    Parameters
    ----------
    parameters : DataFrame
        One row per ``tracer`` and ``name``, with ``intercept``, ``time`` (SUVR per year), ``subject_sd`` and
        ``residual_sd``. ``age``, ``sex`` and ``apoe`` are 0 if absent. So are ``subject_loading`` and
        ``residual_loading``, the correlations of each random part with a factor that all regions share.
    enrolment : Enrolment, optional
        The default is `Enrolment.typical`.
    cohort : DataFrame, optional
        The scans that harmonizers learn from. The default is 400 simulated people for each tracer.
    """

    parameters: pd.DataFrame
    enrolment: Enrolment | None = None
    cohort: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        table = self.parameters
        if absent := [name for name in ("tracer", "name", "intercept", "time", *SPREADS) if name not in table]:
            raise InputError(f"the parameters have no column {absent[0]!r}. Give it for each tracer and region.")
        counts = pd.crosstab(table["name"], table["tracer"])
        if counts.shape[1] != 2 or (counts != 1).any(axis=None) or counts.sum(axis=None) != len(table):
            raise InputError("the parameters must hold two tracers, with one row for each tracer and name.")
        numbers = self._numbers
        wrong = (
            ~np.isfinite(numbers).all(axis=1)
            | (numbers[:, 5] < 0)
            | (numbers[:, 6] <= 0)
            | (abs(numbers[:, 7:]) > 1).any(axis=1)
        )
        for tracer, k in np.argwhere(wrong):
            raise InputError(
                f"the parameters of {self.features[k]!r} for {self.tracers[tracer]} are not valid. Give every number, "
                "with SDs above zero and loadings between -1 and 1."
            )

    @cached_property
    def tracers(self) -> list[str]:
        return list(self.parameters["tracer"].unique())

    @cached_property
    def features(self) -> list[str]:
        return list(self.parameters["name"].unique())

    @cached_property
    def main_feature(self) -> int:
        """The position of the summary region, or 0 if there is none."""
        return next((k for k, name in enumerate(self.features) if region_of(name) == SUMMARY), 0)

    @cached_property
    def pools(self) -> Enrolment:
        return self.enrolment or Enrolment.typical()

    @cached_property
    def _numbers(self) -> Array:
        """Tracers by parameters by features."""
        table = self.parameters.set_index(["tracer", "name"]).reindex(columns=[*FIXED, *SPREADS, *SHARED], fill_value=0)
        return np.array([table.loc[tracer].loc[self.features].to_numpy(float).T for tracer in self.tracers])

    @classmethod
    def from_cohort(
        cls,
        cohort: pd.DataFrame,
        *,
        cutoffs: Mapping[str, float] | None,
        features: Sequence[str] | None = None,
        tracers: Sequence[str] | None = None,
    ) -> TrialModel:
        """Fit the models, by REML, to everyone who was ever amyloid-positive.

        Parameters
        ----------
        cohort : DataFrame
            As for `compare_tracers`.
        cutoffs : mapping of tracer to float, or None
            The summary SUVR above which a scan is positive. None takes everyone.
        """
        cohort, features, tracers = two_tracers(cohort, features, tracers)
        if cutoffs is not None:
            cohort = _ever_positive(cohort, cutoffs, tracers)
        cohort = cohort.sort_values(["subject", "day"], kind="stable", ignore_index=True)
        person = cohort.groupby("subject")
        time = (cohort["day"] - person["day"].transform("first")) / 365.25
        traits = cohort.reindex(columns=["age", "sex", "apoe"], fill_value=0).astype(float)
        traits["age"] = traits["age"].groupby(cohort["subject"]).transform("first")
        x, rows = np.column_stack([traits["age"], time, traits["sex"], traits["apoe"]]), []
        if flat := [name for name in features if cohort.groupby("tracer")[name].nunique().min() < 2]:
            if not (features := [name for name in features if name not in flat]):
                raise InputError("no feature varies, so there is nothing to model.")
            message = f"the cohort: {len(flat)} features, such as {flat[0]}, are constant and left out."
            warnings.warn(message, InputWarning, stacklevel=2)
        for tracer in tracers:
            own = (cohort["tracer"] == tracer).to_numpy()
            with blame(f"the model of {tracer}"):
                rows.append(_fit(x[own], cohort.loc[own, features], cohort["subject"][own]).assign(tracer=tracer))

        gaps = time.groupby(cohort["subject"]).diff()
        later = gaps > _SAME_VISIT_YEARS  # a head-to-head pair is one visit
        scans = later.groupby(cohort["subject"]).sum().to_numpy() + 1
        if not later.any():
            raise InputError("nobody has scans more than three months apart, so no rate of change can be estimated.")
        people = traits[gaps.isna()].to_numpy()
        parameters = pd.concat(rows, ignore_index=True)[["tracer", "name", *FIXED, *SPREADS, *SHARED, "time_se"]]
        return cls(parameters, Enrolment(people, scans[scans > 1], gaps[later].to_numpy()), cohort)

    def draw(self, people: People, rng: np.random.Generator, correlation: float = 1.0) -> Array:
        """What each scan would show with either tracer and no treatment: tracers by scans by features.

        `correlation` is that of a person's intercepts under the two tracers. A scan has one tracer in the end, so
        both share their residual.
        """
        count, width = people.subject[-1] + 1, len(self.features) + 1
        noise, own = rng.standard_normal((len(people.x), width)), rng.standard_normal((2, count, width))
        own[1] = correlation * own[0] + np.sqrt(1 - correlation**2) * own[1]
        values = people.x @ self._numbers[:, :5]
        for value, intercepts, (subject_sd, residual_sd, *loadings) in zip(
            values, own, self._numbers[:, 5:], strict=True
        ):
            value += _with_factor(intercepts, subject_sd, loadings[0]).take(people.subject, axis=0)
            value += _with_factor(noise, residual_sd, loadings[1])
        return values

    def training_scans(self, rng: np.random.Generator) -> pd.DataFrame:
        if self.cohort is not None:
            return self.cohort
        people = self.pools.draw(2 * _TRAINING_PEOPLE, rng)
        tracer = people.subject % 2
        values = self.draw(people, rng)[tracer, np.arange(len(tracer))]
        return people.table(np.array(self.tracers)[tracer].tolist()).join(pd.DataFrame(values, columns=self.features))


def _with_factor(normal: Array, sd: Array, loading: Array) -> Array:
    return normal[:, 1:] * (sd * np.sqrt(1 - loading**2)) + normal[:, :1] * (sd * loading)


def _ever_positive(cohort: pd.DataFrame, cutoffs: Mapping[str, float], tracers: list[str]) -> pd.DataFrame:
    summary = next((name for name in cohort if region_of(str(name)) == SUMMARY), None)
    if summary is None or not set(tracers) <= set(cutoffs):
        lack = "the summary SUVR" if summary is None else f"a cut-off for each of {' and '.join(tracers)}"
        raise InputError(f"telling who is amyloid-positive needs {lack}. Give that, or enrol everyone.")
    positive = cohort[summary] > cohort["tracer"].map(cutoffs)
    if not positive.any():
        raise InputError(f"no scan's {summary} is above its cut-off. Check the cut-offs.")
    return cohort[positive.groupby(cohort["subject"]).transform("any")]


def _fit(x: Array, values: pd.DataFrame, subject: pd.Series) -> pd.DataFrame:
    codes, rows = pd.factorize(subject)[0], []
    parts = np.zeros((2, *values.shape))  # each scan's subject intercept and residual
    for k, (name, y) in enumerate(zip(values, values.to_numpy(float).T, strict=True)):
        present = ~np.isnan(y)
        varies = np.array([len(np.unique(column)) > 1 for column in x[present].T]) | (np.arange(4) == 1)
        fit, fixed = fit_random_intercept(x[present][:, varies], y[present], codes[present]), np.zeros(5)
        fixed[np.append(True, varies)] = fit.coefficients[:, 0]
        parts[1, present, k] = fit.residuals()[:, 0]
        parts[0, present, k] = y[present] - fixed[0] - x[present] @ fixed[1:] - parts[1, present, k]
        rows.append([name, *fixed, np.sqrt(fit.subject_variance[0]), np.sqrt(fit.residual_variance[0])])
        rows[-1].append(fit.standard_error[1 + varies[0], 0])
    loadings = {name: _loadings(part) for name, part in zip(SHARED, parts, strict=True)}
    return pd.DataFrame(rows, columns=["name", *FIXED, *SPREADS, "time_se"]).assign(**loadings)


def _loadings(parts: Array) -> Array:
    """Each column's correlation with the first principal component."""
    _, singular, axes = np.linalg.svd(parts / np.maximum(np.linalg.norm(parts, axis=0), 1e-12), full_matrices=False)
    return np.clip(singular[0] * axes[0] * (np.sign(axes[0].sum()) or 1), -1, 1)
