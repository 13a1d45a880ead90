"""Who turns amyloid-positive: cohorts from longitudinal scans, and the models that the conversion study compares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, ttest_ind

from positra.core.errors import InputError
from positra.predict.study import PredictionStudy, train_predictor
from positra.uptake.centiloid import CentiloidEquation
from positra.uptake.regions import SUMMARY_COLUMN, region_group

_SAME_VISIT_YEARS, _LEAST_FOLLOW_UP_YEARS = 0.25, 0.5
_TRAITS = "age", "sex", "apoe"


@dataclass(frozen=True, eq=False)
class ConversionCohort:
    """Everyone who was negative at baseline and followed for over six months.

    Attributes
    ----------
    table : DataFrame
        One row per person, at baseline. ``converter`` is 1, 0, or NaN where the rules drop them. ``converted`` and
        ``years`` are the event and its time or the end of follow-up, for everyone.
    flow : DataFrame
        Each step, the people that it drops, and those left.
    feature_sets : dict of str to list of str
        ``regional``, ``global`` and ``demographic``, each within the one before.
    equation : CentiloidEquation or None
        That of the SUVRs in `table`.
    """

    table: pd.DataFrame
    flow: pd.DataFrame
    feature_sets: dict[str, list[str]]
    equation: CentiloidEquation | None
    years: float

    def groups(self) -> pd.DataFrame:
        """Converters beside the others, by Student's t test for numbers and the chi-square test for shares."""
        rows, groups = [], [self.table[self.table["converter"] == label] for label in (1, 0)]
        for name in (name for name in (*self.feature_sets["global"], "cdr") if name in self.table):
            a, b = (group[name].dropna() for group in groups)
            if name in ("sex", "apoe", "cdr"):
                counts = np.array([[(x > 0).sum(), (x <= 0).sum()] for x in (a, b)])
                p = chi2_contingency(counts).pvalue if counts.sum(axis=0).all() and counts.sum(axis=1).all() else np.nan
                rows.append((name, (a > 0).mean(), np.nan, (b > 0).mean(), np.nan, p))
            else:
                rows.append((name, a.mean(), a.std(), b.mean(), b.std(), ttest_ind(a, b).pvalue))
        return pd.DataFrame(rows, columns=["name", "converters", "converters_sd", "others", "others_sd", "p"])


def conversion_cohort(
    scans: pd.DataFrame,
    cutoffs: Mapping[str, float],
    *,
    equations: Mapping[str, CentiloidEquation] | None = None,
    summary: str = SUMMARY_COLUMN,
    years: float = 5.0,
) -> ConversionCohort:
    """Apply the inclusion rules of Park et al. 2022.

    A converter has a positive scan within `years`, and a non-converter only negative ones until past then. Where the
    paper is silent, the rules are ours: a scan within three months of the first counts as baseline too; a later
    negative scan does not undo a conversion; and whoever turns positive in a gap that spans the limit is dropped.
    A conversion's time is midway between the last negative scan and the first positive one.

    Parameters
    ----------
    scans : DataFrame
        As from `load_cohort`.
    cutoffs : mapping of tracer to float
        The `summary` above which a scan is positive.
    equations : mapping of tracer to CentiloidEquation, optional
        Needed if the baseline SUVRs are of several tracers, which are then put on the commonest one's scale.
    """
    if absent := [name for name in ("subject", "tracer", "day", summary) if name not in scans]:
        raise InputError(f"the cohort has no column {absent[0]!r}. Give subject, tracer, day and the summary SUVR.")
    if (lacking := sorted(set(scans["tracer"]) - set(cutoffs))) or not years > _LEAST_FOLLOW_UP_YEARS:
        raise InputError(f"there is no cut-off for {lacking[0]}." if lacking else f"{years:g} years are too few.")
    everyone = scans["subject"].nunique()
    scans = scans.dropna(subset=["day", summary]).sort_values(["subject", "day"], kind="stable")
    person, positive = scans["subject"], scans[summary] > scans["tracer"].map(cutoffs)
    time = (scans["day"] - scans["day"].groupby(person).transform("first")) / 365.25
    followed, first = time.groupby(person).max(), time.where(positive).groupby(person).min()
    last_negative = time.where(~positive.groupby(person).cummax()).groupby(person).max()
    steps = {
        "Followed for six months or less": followed <= _LEAST_FOLLOW_UP_YEARS,
        "Positive at baseline": first <= _SAME_VISIT_YEARS,
        f"Negative, but followed for {years:g} years or less": first.isna() & (followed <= years),
        f"Turned positive in a gap that spans year {years:g}": (first > years) & (last_negative <= years),
    }
    left, flow, kept = pd.Series(True, followed.index), [("People", 0, everyone)], []
    for step, dropped in steps.items():
        kept.append(left := left & ~dropped)
        flow.append((step, flow[-1][2] - int(left.sum()), int(left.sum())))
    labels = {"converter": (first <= years).astype(float).where(left), "converted": first.notna().astype(int)}
    labels["years"] = ((first + last_negative) / 2).fillna(followed)
    table = scans.drop_duplicates("subject").set_index("subject").drop(columns="day")
    table = pd.DataFrame(labels).join(table.drop(columns=list(labels), errors="ignore"))[kept[1]].reset_index()
    if table.empty:
        raise InputError(
            "nobody was negative at baseline and followed for over six months. Check the cut-offs and dates."
        )

    regions = [name for name in table if region_group(str(name), "adni") == "summary cortex"]
    table, equation = _one_scale(table, [summary, *regions], equations) if summary == SUMMARY_COLUMN else (table, None)
    traits = [name for name in _TRAITS if name in table and table[name].nunique() > 1]
    sets = {
        "regional": [*traits, summary, *regions] * bool(regions),
        "global": [*traits, summary],
        "demographic": traits,
    }
    sets = {name: own for name, own in sets.items() if own}
    shown = [name for name in table if not str(name).startswith("suvr_") or name in (summary, *regions)]
    return ConversionCohort(
        table[shown], pd.DataFrame(flow, columns=["step", "dropped", "left"]), sets, equation, years
    )


def _one_scale(
    table: pd.DataFrame, columns: list[str], equations: Mapping[str, CentiloidEquation] | None
) -> tuple[pd.DataFrame, CentiloidEquation | None]:
    counts = table["tracer"].value_counts()
    if equations is None:
        if len(counts) > 1:
            raise InputError(
                f"baselines use {' and '.join(counts.index)}, whose SUVRs differ in scale. Give --pipeline."
            )
        return table, None
    table, target = table.copy(), equations[counts.index[0]]
    for tracer in counts.index[1:]:
        rows = table["tracer"] == tracer
        table.loc[rows, columns] = target.to_suvr(equations[tracer].to_centiloid(table.loc[rows, columns]))
    stated = {"tracer": target.tracer, "pipeline": target.pipeline, "reference": target.reference}
    return table.assign(scanned_with=table["tracer"], **stated), target


def conversion_studies(cohort: ConversionCohort, **options: Any) -> tuple[PredictionStudy, PredictionStudy]:
    """Validate the nested feature sets for conversion within the limit, and for the time to conversion.

    The second keeps everyone whom the first drops. `options` are those of `train_predictor`; models that cannot take
    a time are left out of the second.
    """
    shared: dict[str, Any] = {
        "subject": "subject",
        "features": cohort.feature_sets,
        "equation": cohort.equation,
    } | options
    shared["traits"] = ["sex", "apoe"]
    shared["trusted"] = [name for names in cohort.feature_sets.values() for name in names]  # all are from the baseline
    classes = train_predictor(cohort.table.dropna(subset="converter"), "converter", **shared)
    models = {one.model: one.predictor.model for one in classes.candidates if "time" in one.predictor.model.tasks}
    shared["models"] = list(models.values())
    return classes, train_predictor(cohort.table, "converted", time="years", horizon=cohort.years, **shared)
